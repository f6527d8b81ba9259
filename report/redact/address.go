package redact

import (
	"net/netip"
	"sync"

	"synpath/capture/packet"
	"synpath/internal/netfacts"
)

// reserved returns the ranges that map to themselves, so that each address keeps its class: private, public, link-local,
// multicast and so on.
var reserved = sync.OnceValue(func() (prefixes []netip.Prefix) {
	for _, text := range []string{
		"10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", netfacts.SharedRange.String(), "169.254.0.0/16", "198.18.0.0/15",
		"0.0.0.0/8", "127.0.0.0/8", "224.0.0.0/24", "224.0.0.0/4", "255.0.0.0/8",
		"2000::/3", "fc00::/8", "fd00::/8", "fe80::/64", "ff02::/16", "64:ff9b::/96", "::/127", "::ffff:0:0/96",
	} {
		prefixes = append(prefixes, netip.MustParsePrefix(text))
	}
	return prefixes
})

// Addr returns an address's stand-in. Two stand-ins share exactly as many leading bits as their originals do, as in
// Crypto-PAn: whether a bit is flipped depends only on the key and the bits before it.
func (r *Redactor) Addr(addr netip.Addr) netip.Addr {
	if addr.Is4In6() {
		return netip.AddrFrom16(r.Addr(addr.Unmap()).As16())
	}
	if !addr.IsValid() {
		return addr
	}
	if mapped, ok := r.addrs[addr]; ok {
		return mapped
	}
	octets := addr.AsSlice()
	var before, random [16]byte
	for bit, fixed := 0, fixedBits(addr); bit < addr.BitLen(); bit++ {
		mask := byte(0x80) >> (bit % 8)
		original := octets[bit/8] & mask
		before[bit/8] |= mask // marks the length, so that 10.0 and 10.0.0 get different random bits
		r.cipher.Encrypt(random[:], before[:])
		// The first octet that may change always does, so that no network keeps its real address by chance.
		if bit >= fixed && (random[addr.BitLen()/128]&1 == 1 || bit == fixed|7) {
			octets[bit/8] ^= mask
		}
		before[bit/8] = before[bit/8]&^mask | original
	}
	r.addrs[addr], _ = netip.AddrFromSlice(octets)
	return r.addrs[addr]
}

// fixedBits counts the leading bits that must stay for the address to stay inside, or outside, each reserved range.
func fixedBits(addr netip.Addr) (fixed int) {
	if isUniversal(addr) {
		return addr.BitLen()
	}
	for _, prefix := range reserved() {
		for fixed < prefix.Bits() && netip.PrefixFrom(prefix.Addr(), fixed).Contains(addr) {
			fixed++
		}
	}
	return fixed
}

// isUniversal reports whether the address is the same in every network: a loopback, a netmask or the like.
func isUniversal(addr netip.Addr) bool {
	if addr.Is4() {
		first := addr.As4()[0]
		return first == 0 || first == 127 || first == 255 || addr.IsLinkLocalMulticast()
	}
	return addr.IsUnspecified() || addr.IsLoopback()
}

// MAC returns a locally administered stand-in. The unknown and broadcast addresses stay, and a group stays a group.
func (r *Redactor) MAC(mac packet.MAC) packet.MAC {
	const group, local = 1, 2
	if mac == (packet.MAC{}) || mac == (packet.MAC{0xff, 0xff, 0xff, 0xff, 0xff, 0xff}) {
		return mac
	}
	block := [16]byte{14: 'M', 15: 'A'}
	copy(block[:], mac[:])
	r.cipher.Encrypt(block[:], block[:])
	block[0] = block[0]&^group | local | mac[0]&group
	return packet.MAC(block[:6])
}
