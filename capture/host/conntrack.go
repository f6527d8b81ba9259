package host

import (
	"fmt"
	"net/netip"
	"runtime"
	"slices"
	"strings"
	"sync"

	"synpath/capture/packet"
)

// TCPStates are conntrack's, by their number in the kernel.
var TCPStates = [...]string{
	"NONE", "SYN_SENT", "SYN_RECV", "ESTABLISHED", "FIN_WAIT", "CLOSE_WAIT", "LAST_ACK", "TIME_WAIT", "CLOSE", "SYN_SENT2",
}

// parseConntrack keeps the entries that it understands, since no table is taken to be complete.
func parseConntrack(text string) ([]Connection, error) {
	// No entry is shorter than this, which bounds the memory that blank lines can claim.
	const shortestLine = len("0 src=:: dst=:: src=:: dst=::")
	parts := splitLines(text, max(len(text)/runtime.GOMAXPROCS(0), 1<<20))
	starts := make([]int, len(parts)+1)
	for i, part := range parts {
		starts[i+1] = starts[i] + min(strings.Count(part, "\n"), len(part)/shortestLine) + 1
	}
	all := make([]Connection, starts[len(parts)])
	read, refused := make([][]Connection, len(parts)), make([]int, len(parts))
	var workers sync.WaitGroup
	for i, part := range parts {
		workers.Go(func() { read[i], refused[i] = appendConnections(all[starts[i]:starts[i]:starts[i+1]], part) })
	}
	workers.Wait()
	all, bad := all[:0], 0
	for i := range parts {
		all, bad = append(all, read[i]...), bad+refused[i]
	}
	return withSkippedLines(all, bad)
}

// withSkippedLines returns the records of a file of which some lines may have been refused.
func withSkippedLines[T any](records []T, refused int) ([]T, error) {
	if refused == 0 {
		return records, nil
	}
	err := fmt.Errorf("%d of its %d lines were left out", refused, refused+len(records))
	if len(records) == 0 {
		return nil, err
	}
	return records, err
}

// splitLines cuts text at the first line end after every size bytes.
func splitLines(text string, size int) (parts []string) {
	for len(text) > size {
		rest := strings.IndexByte(text[size:], '\n')
		if rest < 0 {
			break
		}
		parts, text = append(parts, text[:size+rest+1]), text[size+rest+1:]
	}
	return append(parts, text)
}

func appendConnections(to []Connection, text string) (_ []Connection, refused int) {
	for line := range strings.Lines(text) {
		if connection, ok := ParseConnection(line); ok {
			to = append(to, connection)
		} else if strings.TrimSpace(line) != "" && !strings.HasPrefix(line, "conntrack v") {
			refused++
		}
	}
	return to, refused
}

// ParseConnection reads one line of conntrack -L or -E, with or without -o extended, or of /proc/net/nf_conntrack.
func ParseConnection(line string) (Connection, bool) {
	var p connectionParser
	start, equals := 0, -1
	for i := 0; i <= len(line); i++ {
		if i < len(line) && line[i] > ' ' {
			if line[i] == '=' {
				equals = i
			}
			continue
		}
		if equals >= start {
			p.pair(line[start:equals], line[equals+1:i])
		} else if i > start {
			p.word(line[start:i])
		}
		start = i + 1
	}
	return p.finish()
}

type connectionParser struct {
	Connection
	// addrs and ports are the original source and destination, then the reply's.
	addrs            [4]netip.Addr
	ports            [4]uint16
	nAddrs, nPorts   int
	afterFamily, bad bool
}

func (p *connectionParser) word(word string) {
	switch {
	case word == "[UNREPLIED]":
		p.Unreplied = true
	case p.nAddrs > 0:
	case word == "ipv4" || word == "ipv6":
		p.afterFamily = true
	case word[0] > '9':
		if state := slices.Index(TCPStates[:], word); state >= 0 {
			p.State = TCPStates[state] // a substring would keep the whole file in memory
		}
	case p.afterFamily:
		p.afterFamily = false
	case p.Proto == 0:
		p.Proto, _ = parseUint[uint8](word, 10)
	}
}

func (p *connectionParser) pair(key, value string) {
	ok := true
	switch key {
	case "src", "dst":
		if p.nAddrs < len(p.addrs) {
			addr, err := netip.ParseAddr(value)
			p.addrs[p.nAddrs], ok = addr.WithZone(""), err == nil
			p.nAddrs++
		}
	case "sport", "dport":
		if p.nPorts < len(p.ports) {
			p.ports[p.nPorts], ok = parseUint[uint16](value, 10)
			p.nPorts++
		}
	case "id": // After both tuples, it is the entry's own.
		if p.isICMP() && p.nPorts < len(p.ports) {
			p.ports[p.nPorts/2*3], ok = parseUint[uint16](value, 10)
			p.nPorts += 2
		}
	case "mark":
		p.Mark, ok = parseUint[uint32](value, 0)
	case "zone", "zone-orig":
		p.Zone, ok = parseUint[uint16](value, 10)
	}
	p.bad = p.bad || !ok
}

func (p *connectionParser) finish() (Connection, bool) {
	end := func(i int) netip.AddrPort { return netip.AddrPortFrom(p.addrs[i], p.ports[i]) }
	p.Original, p.Reply = Tuple{end(0), end(1)}, Tuple{end(2), end(3)}
	return p.Connection, !p.bad && p.nAddrs == len(p.addrs) && p.nPorts%len(p.ports) == 0
}

// Identity returns the entry without the fields that change during its life.
func (c Connection) Identity() Connection {
	c.State, c.Unreplied, c.Mark = "", false, 0
	return c
}

func (c *Connection) isICMP() bool {
	return c.Proto == packet.ProtoICMP || c.Proto == packet.ProtoICMPv6
}
