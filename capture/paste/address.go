package paste

import (
	"math"
	"net/netip"
	"strings"

	"synpath/capture/packet"
)

// namedAddresses holds the stand-ins for names and placeholders, since making one allocates.
type namedAddresses map[string]netip.Addr

func (b namedAddresses) address(text string) netip.Addr {
	if ip, ok := parseIPv4(text); ok {
		return ip
	}
	if named, ok := b[text]; ok {
		return named
	}
	if strings.Contains(text, ":") {
		unzoned, _, _ := strings.Cut(strings.Trim(text, "[]"), "%")
		if ip, err := netip.ParseAddr(unzoned); err == nil {
			return ip
		}
	}
	if text == "" {
		return netip.Addr{}
	}
	text = strings.Clone(text)
	b[text] = packet.Named(text)
	return b[text]
}

// parseIPv4 is netip.ParseAddr for IPv4 alone, without the allocation that a failure costs there.
func parseIPv4(s string) (netip.Addr, bool) {
	var octets [4]byte
	for i := range octets {
		value, size := leadingNumber(s)
		if size == 0 || size > 3 || value > math.MaxUint8 {
			return netip.Addr{}, false
		}
		if octets[i], s = byte(value), s[size:]; i < len(octets)-1 {
			if s == "" || s[0] != '.' {
				return netip.Addr{}, false
			}
			s = s[1:]
		}
	}
	return netip.AddrFrom4(octets), s == ""
}

func isIPv6(ip netip.Addr) bool { return ip.Is6() && ip.Zone() == "" }

// splitPort splits "10.0.0.1.80", "db.lan.https", and what people make of those: "10.0.0.1:80", "<SERVER>80".
func splitPort(endpoint string) (address, port string) {
	at := len(endpoint) - 1
	if at > 0 && oneOf(endpoint[at], ">]") { // a placeholder with no port after it
		at--
	}
	for at > 0 && !oneOf(endpoint[at], ".:>]") {
		at--
	}
	switch {
	case at <= 0:
		return endpoint, ""
	case endpoint[at] == '>' || endpoint[at] == ']':
		return endpoint[:at+1], endpoint[at+1:]
	case endpoint[at] == ':' && strings.Count(endpoint, ":") > 1 && endpoint[at-1] != ']':
		return endpoint, ""
	}
	if len(endpoint)-at <= len(".255") {
		if _, bare := parseIPv4(endpoint); bare {
			return endpoint, ""
		}
	}
	return endpoint[:at], endpoint[at+1:]
}

// hasPort reports whether an endpoint surely ends in a port, and not in the last label of a name.
func hasPort(endpoint string) bool {
	address, port := splitPort(endpoint)
	if _, known := portNumber(port); known {
		// In 10.0.x.5, the 5 is part of an address.
		threeOctets := strings.Count(address, ".") == 2 && len(address) <= len("255.255.255")
		return !threeOctets || len(port) > len("255") || !isDigit(port[0])
	}
	_, numeric := parseIPv4(address)
	return port != "" && (numeric || strings.Contains(address, ":"))
}

func portNumber(text string) (uint16, bool) {
	if value, size := leadingNumber(text); size == len(text) {
		return uint16(value), size > 0 && value <= math.MaxUint16
	}
	port, known := portNames()[text]
	return port, known
}

// setPort leaves a port whose name is unknown at 0, which matches any other.
func setPort(h *packet.Header, port *uint16, field packet.Fields, text string) {
	if number, known := portNumber(text); known {
		*port, h.Known = number, h.Known|field
	}
}
