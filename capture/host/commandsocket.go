package host

import "net/netip"

// CommandSocket is one attempt of a traced command to reach an address, as its system calls showed it. It is there even if
// no packet left.
type CommandSocket struct {
	Proto string `json:"proto"` // "tcp", "udp" or "icmp"
	// Local has an unspecified address, or port 0, where the kernel had chosen none or had let it go already. For
	// "icmp" its port is the ping's id.
	Local  netip.AddrPort `json:"local"`
	Remote netip.AddrPort `json:"remote"` // as the command gave it, before any NAT
	// Namespace is the id of the network namespace that it was opened in. It is "" for the host's own.
	Namespace string `json:"namespace,omitempty"`
	// Errno names the error that the command got, such as "ENETUNREACH", "EPERM" or "ECONNREFUSED".
	Errno string `json:"errno,omitempty"`
	// Answered means that the command was seen to connect, or to receive a datagram.
	Answered bool `json:"answered,omitempty"`
	// Began and Returned bound the first call, in Unix nanoseconds on the host's clock.
	Began    int64 `json:"began"`
	Returned int64 `json:"returned"`
	// Unseen means that no captured flow belongs to it.
	Unseen bool `json:"unseen,omitempty"`
}

// NewCommandSocket returns an attempt whose local end is not known yet.
func NewCommandSocket(proto string, remote netip.AddrPort, began int64) CommandSocket {
	local := netip.IPv6Unspecified()
	if remote.Addr().Is4() {
		local = netip.IPv4Unspecified()
	}
	return CommandSocket{Proto: proto, Local: netip.AddrPortFrom(local, 0), Remote: remote, Began: began}
}
