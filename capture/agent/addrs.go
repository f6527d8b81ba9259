package agent

import (
	"net"
	"net/netip"
)

// ownAddrs leaves out the addresses that every host has.
func ownAddrs() (own []netip.Addr) {
	addrs, _ := net.InterfaceAddrs() // without them, ranges select a little less
	for _, addr := range addrs {
		if prefix, err := netip.ParsePrefix(addr.String()); err == nil && !prefix.Addr().IsLoopback() {
			own = append(own, prefix.Addr())
		}
	}
	return own
}
