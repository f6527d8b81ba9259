package paste

import (
	"slices"
	"strings"
	"time"
)

// logHeader is what syslog, journalctl or dmesg put before the kernel's message.
type logHeader struct {
	host    string
	stamp   stamp
	message string
}

func hasLogHeader(text string) bool {
	return strings.Contains(text, "kernel: ") || readLogHeader(text).stamp.kind != noStamp
}

// readLogHeader prefers the time of day to the uptime, since tcpdump's lines from the same host have that too.
func readLogHeader(text string) logHeader {
	h := logHeader{message: unquoted(text)}
	if before, after, found := strings.Cut(h.message, "kernel: "); found {
		// OpenWrt has the priority, such as kern.warn, in the host's place.
		if name := lastWord(before); isHostName(name) && !strings.HasPrefix(name, "kern.") && name != before[:len(before)-1] {
			h.host = name
		}
		h.stamp, _ = logStamp(before)
		h.message = after
	}
	if later, end := logStamp(h.message); later.kind != noStamp {
		if h.message = h.message[end:]; h.stamp.kind == noStamp {
			h.stamp = later
		}
	}
	h.message = strings.Trim(strings.TrimLeft(h.message, "]:"), " ")
	return h
}

// logStamp finds the first time of day, uptime or Unix time, and the end of the word or the brackets that hold it.
func logStamp(text string) (found stamp, end int) {
	for at := range len(text) {
		if !isDigit(text[at]) || at > 0 && isDigit(text[at-1]) {
			continue
		}
		seconds, digits := leadingNumber(text[at:])
		nanos, decimals := fraction(text[at+digits:])
		if clock, size := timeOfDay(text[at:]); size > 0 {
			found, _ = dated(text[:at], clock)
		} else if decimals == len(".123456") && seconds < 1<<33 {
			if found = (stamp{kind: uptimeStamp, nanos: seconds*int64(time.Second) + nanos}); digits == len("1741681815") {
				found.kind = unixStamp
			}
		} else {
			continue
		}
		closer := " "
		if strings.LastIndexByte(text[:at], '[') > strings.LastIndexByte(text[:at], ']') {
			closer = "]"
		}
		before, _, _ := strings.Cut(text[at:], closer)
		return found, at + len(before)
	}
	return stamp{}, 0
}

func lastWord(s string) string {
	s = strings.TrimRight(s, " ")
	return s[strings.LastIndexByte(s, ' ')+1:]
}

// verdict reads what a rule's author says, in its log prefix, becomes of the packet. TRACE's prefix only names a chain.
func verdict(prefix string) string {
	if strings.Contains(prefix, "TRACE:") {
		return ""
	}
	found := ""
	for word := range strings.FieldsFuncSeq(prefix, func(r rune) bool { return r >= 0x80 || !isLetter(byte(r)) }) {
		switch {
		case isAnyOf(word, "not", "no", "would", "unblock", "accept", "accepted", "allow", "allowed", "audit"):
			return ""
		case endsInAnyOf(word, "reject", "rejected", "rejecting"):
			found = "reject"
		case found == "" && endsInAnyOf(word, "drop", "dropped", "dropping", "block", "blocked", "deny", "denied"):
			found = "drop"
		}
	}
	return found
}

func isAnyOf(word string, others ...string) bool {
	return slices.ContainsFunc(others, func(other string) bool { return strings.EqualFold(word, other) })
}

func endsInAnyOf(word string, endings ...string) bool {
	for _, ending := range endings {
		if len(word) >= len(ending) && strings.EqualFold(word[len(word)-len(ending):], ending) {
			return true
		}
	}
	return false
}
