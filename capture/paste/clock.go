package paste

import (
	"strings"
	"time"

	"synpath/capture"
	"synpath/internal/starts"
)

const day = int64(24 * time.Hour)

// stamp is a line's time as it was printed.
type stamp struct {
	kind  stampKind
	days  int32 // since 1970, of a datedStamp
	nanos int64
}

type stampKind uint8

const (
	noStamp     stampKind = iota
	dayStamp              // 08:30:15.123456, which -ttt and -ttttt use for a duration
	datedStamp            // 2025-03-11 08:30:15.123456
	unixStamp             // 1741681815.123456
	uptimeStamp           // [  812.440913]
)

// firstStamp finds a line's timestamp. One that opens the line may have lost digits to an editor.
func firstStamp(s string) (found stamp, start, end int) {
	text := strings.TrimLeft(s, quoteMarks)
	nanos, size := timeOfDay(text)
	after := text[size:]
	hasDecimals := size > len("08:30:15") && strings.HasPrefix(after, " ") && !strings.HasPrefix(after, " >")
	// Without decimals it could also be the end of a MAC.
	if hasDecimals || size > 0 && starts.WithAny(after, " IP", " ARP") {
		start = len(s) - len(text)
		return stamp{kind: dayStamp, nanos: nanos}, start, start + size
	}
	return findStamp(s)
}

// findStamp finds the first timestamp with tcpdump's six or nine decimals, which nothing else in a packet's text has.
func findStamp(s string) (found stamp, start, end int) {
	for dot := 0; ; dot++ {
		next := strings.IndexByte(s[dot:], '.')
		if dot += next; next < 0 || dot+6 >= len(s) {
			return stamp{}, 0, 0
		}
		if !isDigit(s[dot+6]) || !isDigit(s[dot+4]) {
			continue
		}
		nanos, size := fraction(s[dot:])
		if end = dot + size; size != len(".123456") && size != len(".123456789") || end < len(s) && s[end] != ' ' {
			continue
		}
		if start = dot - len("08:30:15"); start >= 0 {
			if nanos, size := timeOfDay(s[start:]); size > 0 {
				found, start = dated(s[:start], nanos)
				return found, start, end
			}
		}
		if start = dot - len("1741681815"); start >= 0 && isNumber(s[start:dot]) && (start == 0 || !isDigit(s[start-1])) {
			seconds, _ := leadingNumber(s[start:dot])
			if seconds < 1<<33 {
				return stamp{kind: unixStamp, nanos: seconds*int64(time.Second) + nanos}, start, end
			}
		}
	}
}

// dated makes the stamp of a time of day, with the date if before ends in one. It also returns where the stamp starts.
func dated(before string, nanos int64) (stamp, int) {
	if start := len(before) - len("2025-03-11 "); start >= 0 && before[start+4] == '-' {
		if date, err := time.Parse(time.DateOnly, before[start:len(before)-1]); err == nil {
			return stamp{kind: datedStamp, days: int32(date.Unix() / (24 * 60 * 60)), nanos: nanos}, start
		}
	}
	return stamp{kind: dayStamp, nanos: nanos}, len(before)
}

// timeOfDay reads the 08:30:15 or 08:30:15.123 that s starts with. Its size is 0 if there is none.
func timeOfDay(s string) (nanos int64, size int) {
	const wholeSeconds = len("08:30:15")
	if len(s) < wholeSeconds || s[2] != ':' || s[5] != ':' {
		return 0, 0
	}
	var seconds int64
	for at := 0; at < wholeSeconds; at += 3 {
		if !isDigit(s[at]) || !isDigit(s[at+1]) {
			return 0, 0
		}
		seconds = seconds*60 + int64(s[at]-'0')*10 + int64(s[at+1]-'0')
	}
	nanos, size = fraction(s[wholeSeconds:])
	return seconds*int64(time.Second) + nanos, wholeSeconds + size
}

// fraction reads the decimals of a second, with their point, that s starts with.
func fraction(s string) (nanos int64, size int) {
	if s == "" || s[0] != '.' {
		return 0, 0
	}
	nanos, digits := leadingNumber(s[1:])
	if digits == 0 || digits > 9 {
		return 0, 0
	}
	for range 9 - digits {
		nanos *= 10
	}
	return nanos, digits + 1
}

// calendar tells which day a time of day falls on. The runs of a paste share one, as they follow each other.
type calendar struct {
	midnight, last int64
	firstDate      int32
}

func (c *calendar) place(s stamp) int64 {
	switch step := c.midnight + s.nanos - c.last; {
	case s.kind == datedStamp:
		// Days count from the first, so that these times compare with those of a run that shows no date.
		if c.firstDate == 0 {
			c.firstDate = s.days - int32(c.midnight/day)
		}
		c.midnight = int64(min(max(s.days-c.firstDate, 0), 1<<15)) * day
	case step < -day/2:
		c.midnight += day
	case step > day-int64(time.Hour) && c.midnight > 0: // lines out of order around midnight
		c.midnight -= day
	}
	c.last = c.midnight + s.nanos
	return c.last
}

// clock turns one run's stamps into times.
type clock struct {
	kind    capture.ClockKind
	started bool
	last    int64
	// -ttt prints the time since the line before, and -ttttt that since the first, in the same form. Unless the
	// command tells, they are the latter until one is smaller than the one before.
	durations, deltas bool
	sum               int64
}

func (c *clock) kindOf(s stamp) capture.ClockKind {
	switch {
	case s.kind == noStamp:
		return capture.NoClock
	case s.kind == unixStamp:
		return capture.UnixClock
	case s.kind == uptimeStamp, s.kind == dayStamp && (c.durations || !c.started && s.nanos == 0):
		return capture.ElapsedClock
	}
	return capture.DayClock
}

// accepts reports whether s can belong to the same run as the stamps so far.
func (c *clock) accepts(s stamp) bool {
	return !c.started || s.kind == noStamp || c.kindOf(s) == c.kind
}

func (c *clock) time(s stamp, days *calendar) int64 {
	if !c.started {
		c.kind, c.started = c.kindOf(s), true
		c.durations = c.kind == capture.ElapsedClock && s.kind == dayStamp
	}
	switch {
	case s.kind == noStamp:
		c.last += int64(time.Microsecond)
	case c.durations:
		c.sum += s.nanos
		c.deltas = c.deltas || s.nanos < c.last
		if c.last = s.nanos; c.deltas {
			c.last = c.sum
		}
	case c.kind == capture.DayClock:
		c.last = days.place(s)
	default:
		c.last = s.nanos
	}
	return c.last
}
