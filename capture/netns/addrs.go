package netns

import (
	"net"
	"net/netip"
)

// Addrs returns the addresses in the calling thread's namespace. It leaves out those of the loopback, which all have.
func Addrs() (own []netip.Addr) {
	addrs, _ := net.InterfaceAddrs() // A namespace that cannot be asked holds nothing that is looked for.
	for _, addr := range addrs {
		if prefix, err := netip.ParsePrefix(addr.String()); err == nil && !prefix.Addr().IsLoopback() {
			own = append(own, prefix.Addr())
		}
	}
	return own
}
