package paste

import (
	"bytes"
	"errors"
	"io"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	// The blocks grow, so that a small paste needs little memory. A line longer than the largest is cut in pieces.
	firstBlock, largestBlock = 8 << 10, 256 << 10
	// These bound the lines, blank ones aside, and the bytes that are joined to make one packet.
	maxRecordLines, maxRecordLen = 40, 4096
)

// line is a line that is not blank. One that holds several timestamps, as when a web page has run a paste together,
// counts as several.
type line struct {
	margin string // what comes before the timestamp
	stamp  stamp
	text   string // what comes after it; or the whole line, if there is none
	whole  string
	number int
}

// lineQueue gives the lines of a stream with enough lookahead for one packet.
type lineQueue struct {
	input  io.Reader
	buffer []byte // the start of a line whose end is not read yet
	queue  []line
	next   int // in queue
	number int // of the last line queued
	err    error
}

func newLineQueue(r io.Reader) *lineQueue {
	decoded := transform.NewReader(r, unicode.BOMOverride(transform.Nop))
	return &lineQueue{input: decoded, buffer: make([]byte, 0, firstBlock)}
}

// window returns the next lines, and none at the end of the input.
func (q *lineQueue) window() []line {
	for q.err == nil && len(q.queue)-q.next < maxRecordLines {
		q.queue, q.next = q.queue[:copy(q.queue, q.queue[q.next:])], 0
		q.split(tidy(q.readBlock()))
	}
	return q.queue[q.next:min(q.next+maxRecordLines, len(q.queue))]
}

// readBlock returns whole lines. They are cut from one string, which spares an allocation for each.
func (q *lineQueue) readBlock() string {
	b := q.buffer[:cap(q.buffer)]
	size := len(q.buffer)
	for size < len(b) && q.err == nil {
		var n int
		n, q.err = q.input.Read(b[size:])
		size += n
	}
	end := size
	if q.err == nil {
		end = bytes.LastIndexByte(b, '\n') + 1
		if end == 0 {
			end = bytes.LastIndexByte(b, '\r') + 1
		}
		if len(b) < largestBlock {
			q.buffer = make([]byte, 0, 4*len(b))
		} else if end == 0 {
			end = size
		}
	}
	block := string(b[:end])
	q.buffer = append(q.buffer[:0], b[end:size]...)
	return block
}

func (q *lineQueue) split(block string) {
	for text := range strings.Lines(block) {
		if q.number++; isHexDump(text) {
			continue
		}
		for text = strings.TrimRight(text, " \n"); text != ""; {
			l := line{text: text, whole: text, number: q.number}
			var start, end int
			if l.stamp, start, end = firstStamp(text); l.stamp.kind == noStamp {
				text = ""
			} else {
				l.margin, l.text, text = text[:start], text[end:], ""
				if another, at, _ := findStamp(l.text); another.kind != noStamp && at > 0 {
					l.text, l.whole, text = strings.TrimRight(l.text[:at], " "), l.whole[:end+at], l.text[at:]
				}
			}
			if strings.TrimLeft(l.whole, " >") != "" {
				q.queue = append(q.queue, l)
			}
		}
	}
}

func (q *lineQueue) failure() error {
	if errors.Is(q.err, io.EOF) {
		return nil
	}
	return q.err
}

func isHexDump(text string) bool {
	const offsetLen = len("0x0000")
	c := cursor{text}
	c.skip(" >")
	return len(c.rest) > offsetLen && c.rest[offsetLen] == ':' && c.rest[:2] == "0x"
}
