package host

import (
	"encoding/hex"
	"net/netip"
	"strconv"
	"strings"
)

// parseIPVS reads ipvsadm -Ln or /proc/net/ip_vs.
func parseIPVS(text string) ([]VirtualService, error) {
	services := []VirtualService{}
	err := eachLine(text, func(fields []string) (ok bool) {
		switch {
		case fields[0] == "IP" || fields[0] == "Prot" || len(fields) > 1 && fields[1] == "RemoteAddress:Port":
			return true
		case len(fields) < 3:
			return false
		case fields[0] == "->":
			if len(services) == 0 || len(fields) < 4 {
				return false
			}
			addr, ok := parseIPVSEndpoint(fields[1])
			weight, err := strconv.Atoi(fields[3])
			last := &services[len(services)-1]
			last.Backends = append(last.Backends, Backend{addr, fields[2], weight})
			return ok && err == nil
		}
		service := VirtualService{Proto: ProtoNumber(fields[0]), Scheduler: fields[2]}
		switch {
		case fields[0] == "FWM" && len(fields[1]) == 8 && fields[1][0] == '0':
			service.Mark, ok = parseUint[uint32](fields[1], 16)
		case fields[0] == "FWM":
			service.Mark, ok = parseUint[uint32](fields[1], 10)
		default:
			service.Addr, ok = parseIPVSEndpoint(fields[1])
		}
		services = append(services, service)
		return ok
	})
	return allOrNothing(services, err)
}

// parseIPVSEndpoint tells the kernel's hexadecimal form by the address, which then has all its digits.
func parseIPVSEndpoint(text string) (netip.AddrPort, bool) {
	colon := strings.LastIndexByte(text, ':')
	if colon < 0 {
		return netip.AddrPort{}, false
	}
	base := 10
	addr := text[:colon]
	hexIPv4 := len(addr) == len("0A000001") && !strings.ContainsAny(addr, ".[")
	hexIPv6 := len(addr) == len("[0000:0000:0000:0000:0000:0000:0000:0001]") && strings.Contains(addr, ":0")
	if hexIPv4 || hexIPv6 {
		base = 16
	}
	return parseIPVSAddrPort(text[:colon], text[colon+1:], base)
}

func parseIPVSAddrPort(addrText, portText string, base int) (netip.AddrPort, bool) {
	addr, err := netip.ParseAddr(strings.Trim(addrText, "[]"))
	if err != nil {
		octets, _ := hex.DecodeString(addrText)
		addr, _ = netip.AddrFromSlice(octets)
	}
	port, ok := parseUint[uint16](portText, base)
	return netip.AddrPortFrom(addr, port), ok && addr.IsValid()
}

func parseIPVSConnections(text string) ([]IPVSConnection, error) {
	connections, refused := []IPVSConnection{}, 0
	for line := range strings.Lines(text) {
		if connection, ok := ParseIPVSConnection(line); ok {
			connections = append(connections, connection)
			continue
		}
		first, _, _ := strings.Cut(strings.TrimSpace(line), " ")
		if isHeading := first == "IPVS" || strings.EqualFold(first, "pro"); first != "" && !isHeading {
			refused++
		}
	}
	return withSkippedLines(connections, refused)
}

// ParseIPVSConnection reads one line of ipvsadm -Lnc or /proc/net/ip_vs_conn.
func ParseIPVSConnection(line string) (IPVSConnection, bool) {
	fields := strings.Fields(line)
	if len(fields) < 6 {
		return IPVSConnection{}, false
	}
	fromProc := len(fields) >= 9 && len(fields[2]) == 4 && len(fields[4]) == 4
	var ends [3]netip.AddrPort
	for i := range ends {
		var ok bool
		if fromProc {
			ends[i], ok = parseIPVSAddrPort(fields[1+2*i], fields[2+2*i], 16)
		} else {
			ends[i], ok = parseIPVSEndpoint(fields[3+i])
		}
		if !ok {
			return IPVSConnection{}, false
		}
	}
	state := fields[2]
	if fromProc {
		state = fields[7]
	}
	return IPVSConnection{ProtoNumber(fields[0]), ends[0], ends[1], ends[2], state}, true
}

// AsConnection returns the rewrite in conntrack's terms.
func (c IPVSConnection) AsConnection() Connection {
	return Connection{Proto: c.Proto, Original: Tuple{c.Client, c.Virtual}, Reply: Tuple{c.Backend, c.Client}}
}
