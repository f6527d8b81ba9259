package host

import (
	"errors"
	"strconv"
	"strings"
)

// Counters are the kernel's statistics, named as nstat prints them. Conntrack's are summed over all CPUs, and named by
// their column, as in "conntrack.insert_failed".
type Counters map[string]uint64

// Counters that tell of dropped packets.
const (
	ConntrackInsertFailed = "conntrack.insert_failed"
	ConntrackDrop         = "conntrack.drop"
	ConntrackEarlyDrop    = "conntrack.early_drop"
	ConntrackInvalid      = "conntrack.invalid"
	ReversePathFilter     = "TcpExtIPReversePathFilter"
	ListenOverflows       = "TcpExtListenOverflows"
	ListenDrops           = "TcpExtListenDrops"
	IPChecksumErrors      = "IpExtInCsumErrors"
	TCPChecksumErrors     = "TcpInCsumErrors"
	UDPChecksumErrors     = "UdpInCsumErrors"
	UDP6ChecksumErrors    = "Udp6InCsumErrors"
)

// Growth returns how much a counter rose during the capture. It is known only if both readings were saved.
func (s *State) Growth(counter string) (rise uint64, known bool) {
	if s == nil {
		return 0, false
	}
	before, hasBefore := s.CountersBefore[counter]
	after, hasAfter := s.Counters[counter]
	if !hasBefore || !hasAfter || after < before {
		return 0, false
	}
	return after - before, true
}

// parseCounters reads /proc/net/snmp, netstat, snmp6 and stat/nf_conntrack, or nstat's output, in any order.
func parseCounters(text string) (Counters, error) {
	counters := Counters{}
	var heading []string
	err := eachLine(text, func(fields []string) (ok bool) {
		switch grouped := strings.HasSuffix(fields[0], ":"); {
		case len(fields) < 2:
			return false
		case fields[0] == "entries", grouped && (heading == nil || heading[0] != fields[0]):
			heading = fields
			return true
		case grouped:
			names := heading[1:]
			heading = nil
			return counters.add(strings.TrimSuffix(fields[0], ":"), names, fields[1:], 10)
		case len(fields) <= 3:
			return counters.add("", fields[:1], fields[1:2], 10)
		default: // The first column is the same on every CPU's line.
			return heading != nil && counters.add("conntrack.", heading[1:], fields[1:], 16)
		}
	})
	if err == nil && heading != nil && heading[0] != "entries" {
		err = errors.New("its last line has no values")
	}
	return allOrNothing(counters, err)
}

func (c Counters) add(group string, names, values []string, base int) bool {
	if len(names) != len(values) {
		return false
	}
	for i, name := range names {
		if values[i] == "-1" { // Tcp's MaxConn
			continue
		}
		value, err := strconv.ParseUint(values[i], base, 64)
		if err != nil {
			return false
		}
		c[group+name] += value
	}
	return true
}
