package capture

import (
	"encoding/binary"
	"net/netip"

	"synpath/capture/packet"
)

// addrCache spares a Recorder the lock of the table that all IPv6 addresses and names are interned in.
type addrCache struct {
	v6 [1 << addrCacheBits]struct {
		high, low uint64
		addr      Addr
	}
	others map[netip.Addr]Addr
}

const addrCacheBits = 13

func (c *addrCache) of(ip netip.Addr) Addr {
	if addr, ok := inline(ip); ok {
		return addr
	}
	if ip.Is6() && ip.Zone() == "" {
		return c.ofIPv6(new(ip.As16()))
	}
	return c.ofOther(ip)
}

// intern puts Addrs in the place of a segment's addresses.
func (c *addrCache) intern(buffer []byte, s *packet.Segment) {
	var src, dst Addr
	if s.Src&packet.IsV6 != 0 {
		both := (*[32]byte)(buffer[s.V6At:])
		src, dst = c.ofIPv6((*[16]byte)(both[:])), c.ofIPv6((*[16]byte)(both[16:]))
	} else {
		src, dst = c.of(ipv4(uint32(s.Src>>16))), c.of(ipv4(uint32(s.Dst>>16)))
	}
	s.Src, s.Dst = Endpoint{src, uint16(s.Src)}.word(), Endpoint{dst, uint16(s.Dst)}.word()
}

func (c *addrCache) ofIPv6(octets *[16]byte) Addr {
	high, low := binary.BigEndian.Uint64(octets[:]), binary.BigEndian.Uint64(octets[8:])
	cached := &c.v6[(high*0xff51afd7ed558ccd+low)*0x9e3779b97f4a7c15>>(64-addrCacheBits)]
	if cached.high != high || cached.low != low || cached.addr == 0 {
		cached.high, cached.low, cached.addr = high, low, c.ofOther(netip.AddrFrom16(*octets))
	}
	return cached.addr
}

func (c *addrCache) ofOther(ip netip.Addr) Addr {
	const mostKept = 1 << 16
	addr, ok := c.others[ip]
	if !ok {
		if c.others == nil || len(c.others) == mostKept {
			c.others = map[netip.Addr]Addr{}
		}
		addr = AddrOf(ip)
		c.others[ip] = addr
	}
	return addr
}
