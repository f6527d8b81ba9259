package host

import (
	"net/netip"
	"strconv"
	"strings"

	"synpath/capture/packet"
)

func (s *State) parseListeners(text string) error {
	// Before version 4.15, ss prints * for IPv4's wildcard, and does not say whether an IPv6 socket takes IPv4 too.
	tellsV6Only := strings.Contains(text, "0.0.0.0:*") || strings.Contains(text, "Port Process")
	listeners, only := []Listener{}, uint8(0)
	err := eachLine(text, func(fields []string) bool {
		hasNetid := fields[0] == strings.ToLower(fields[0])
		switch {
		case fields[0] == "Netid":
			return true
		case fields[0] == "State": // The heading of one protocol's sockets. Its rows tell which.
			only = packet.ProtoTCP
			return true
		case len(fields) < 5, hasNetid && len(fields) < 6, strings.Trim(fields[2], "0123456789") != "": // a queue's length
			return false
		case hasNetid && fields[0] != "tcp" && fields[0] != "udp":
			return true
		case hasNetid:
			fields = fields[1:]
		}
		if fields[0] != "LISTEN" && fields[0] != "UNCONN" {
			return true
		}
		listener, ok := parseListener(fields, tellsV6Only)
		if listeners = append(listeners, listener); !hasNetid {
			only = listener.Proto
		}
		return ok
	})
	for _, listener := range listeners {
		if listener.Proto != only {
			only = 0
		}
	}
	s.ListenersProto = only
	s.Listeners, err = allOrNothing(listeners, err)
	return err
}

// parseListener reads the columns State, Recv-Q, Send-Q, Local, Peer and Process.
func parseListener(fields []string, tellsV6Only bool) (listener Listener, ok bool) {
	listener.Proto = packet.ProtoUDP
	if fields[0] == "LISTEN" {
		listener.Proto = packet.ProtoTCP
		listener.Queued, _ = strconv.Atoi(fields[1])
		listener.Backlog, _ = strconv.Atoi(fields[2])
	}
	if len(fields) > 5 {
		_, process, _ := strings.Cut(fields[5], `(("`)
		listener.Process, _, _ = strings.Cut(process, `"`)
	}
	colon := strings.LastIndexByte(fields[3], ':')
	if listener.Port, ok = parseUint[uint16](fields[3][colon+1:], 10); !ok || colon < 0 {
		return listener, false
	}
	local, iface, _ := strings.Cut(fields[3][:colon], "%")
	local, listener.Iface = strings.Trim(local, "[]"), strings.Trim(iface, "]")
	if local == "*" || local == "::" && !tellsV6Only {
		return listener, true
	}
	addr, err := netip.ParseAddr(local)
	listener.Addr = addr.Unmap()
	return listener, err == nil
}
