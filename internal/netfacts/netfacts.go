// Package netfacts holds the facts about addresses, timers and interface names that several packages rely on.
package netfacts

import (
	"net/netip"
	"time"
)

// LongestARPWait bounds how long a host holds a packet while it asks for the next hop. Linux asks three times, a second
// apart, and then gives up. The rest is a margin for other systems and busy hosts.
const LongestARPWait = 5 * time.Second

// ResolverRetries is how long a resolver may need to ask again or to go on to its next server. It waits 5 s by default, and
// a stub such as systemd-resolved needs a little more.
const ResolverRetries = 7 * time.Second

// DNSPort is the port on which UDP is read as DNS.
const DNSPort = 53

// SharedRange is the range of carrier-grade NAT (RFC 6598), which VPNs and clouds also use as a private one.
var SharedRange = netip.MustParsePrefix("100.64.0.0/10")

// IsPublic reports whether an address is routed on the internet.
func IsPublic(addr netip.Addr) bool {
	return addr.IsGlobalUnicast() && !addr.IsPrivate() && !SharedRange.Contains(addr)
}

// Single returns the prefix that holds one address.
func Single(addr netip.Addr) netip.Prefix { return netip.PrefixFrom(addr, addr.BitLen()) }

// LikelySubnet returns the subnet that an address most often has, for where no host's state gives it.
func LikelySubnet(addr netip.Addr) netip.Prefix {
	bits := 24
	if addr.Is6() {
		bits = 64
	}
	subnet, _ := addr.Prefix(bits)
	return subnet
}
