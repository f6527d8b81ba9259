package routing

import (
	"net/netip"

	"synpath/capture/host"
)

// Router routes packets as one host would. It is safe for concurrent use.
type Router struct{}

// New returns the router of a host. With a nil state, or one without routes, every decision is Undecided.
func New(state *host.State) *Router { return &Router{} }

// Route decides what the host does with a packet, with its checks of forwarding and of the source if the packet arrived.
func (r *Router) Route(p Packet) Decision { return Decision{} }

// Lookup consults only the policy rules and the tables, as the rpfilter match and nftables' fib do.
func (r *Router) Lookup(p Packet) Decision { return Decision{} }

// AddrType returns an address's type for the addrtype match and nftables' fib type: "local", "unicast", "broadcast",
// "anycast" or "multicast", or "" if it cannot be told. With iface, only that link's addresses are local.
func (r *Router) AddrType(addr netip.Addr, iface string) string { return "" }

// Masquerade returns the source that MASQUERADE gives to a packet for dst that leaves by hop, or an invalid address.
func (r *Router) Masquerade(hop Hop, dst netip.Addr) netip.Addr { return netip.Addr{} }
