package capture

import (
	"cmp"
	"encoding/binary"
	"net/netip"
	"strconv"
)

// Addr is an IP address, or a name that pasted text shows in the place of one, in four bytes. Equal Addrs are the same
// address, but their numeric order differs from run to run: sort with Compare. The zero Addr is 0.0.0.0, or unknown.
type Addr uint32

// An IPv4 address is its own Addr, except in 240.0.0.0/4: those values index the table of all other addresses.
const firstInterned Addr = 240 << 24

var addresses internTable[netip.Addr]

// AddrOf returns the Addr of an IP address or of a packet.Named stand-in.
func AddrOf(ip netip.Addr) Addr {
	if addr, ok := inline(ip); ok || !ip.IsValid() {
		return addr
	}
	return firstInterned + Addr(addresses.intern(ip))
}

func inline(ip netip.Addr) (Addr, bool) {
	if !ip.Is4() {
		return 0, false
	}
	octets := ip.As4()
	addr := Addr(binary.BigEndian.Uint32(octets[:]))
	return addr, addr < firstInterned
}

func (a Addr) stored() netip.Addr {
	if a >= firstInterned {
		return addresses.at(uint32(a - firstInterned))
	}
	return ipv4(uint32(a))
}

func ipv4(a uint32) netip.Addr {
	return netip.AddrFrom4([4]byte{byte(a >> 24), byte(a >> 16), byte(a >> 8), byte(a)})
}

// IP returns the address, or the invalid netip.Addr if a is a name.
func (a Addr) IP() netip.Addr {
	if ip := a.stored(); ip.Zone() == "" {
		return ip
	}
	return netip.Addr{}
}

// Name returns the name that a stands for, or "" if it is an IP address.
func (a Addr) Name() string { return a.stored().Zone() }

// Compare orders IPv4 addresses first, then names, then IPv6 addresses.
func (a Addr) Compare(b Addr) int {
	if a < firstInterned && b < firstInterned {
		return cmp.Compare(a, b)
	}
	return a.stored().Compare(b.stored())
}

func (a Addr) String() string {
	if name := a.Name(); name != "" {
		return name
	}
	return a.stored().String()
}

// Endpoint is an address and a port. Port is 0 for ping, and where text does not give its number.
type Endpoint struct {
	Addr Addr
	Port uint16
}

// AddrPort returns the endpoint, whose address is invalid if it is a name.
func (e Endpoint) AddrPort() netip.AddrPort { return netip.AddrPortFrom(e.Addr.IP(), e.Port) }

// EndpointOf is the inverse of AddrPort.
func EndpointOf(at netip.AddrPort) Endpoint { return Endpoint{AddrOf(at.Addr()), at.Port()} }

// AppendTo appends the endpoint as 10.0.0.1:80, [2001:db8::1]:80 or name:80; without a port, just the address.
func (e Endpoint) AppendTo(b []byte) []byte {
	switch ip := e.Addr.stored(); {
	case ip.Zone() != "" && e.Port == 0:
		return append(b, ip.Zone()...)
	case ip.Zone() != "":
		return strconv.AppendUint(append(append(b, ip.Zone()...), ':'), uint64(e.Port), 10)
	case e.Port == 0:
		return ip.AppendTo(b)
	default:
		return netip.AddrPortFrom(ip, e.Port).AppendTo(b)
	}
}

func (e Endpoint) String() string { return string(e.AppendTo(make([]byte, 0, 48))) }
