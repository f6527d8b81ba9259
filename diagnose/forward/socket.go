package forward

import (
	"net/netip"
	"slices"

	"synpath/capture/cluster"
	"synpath/capture/host"
	"synpath/correlate"
	"synpath/diagnose/firewall"
	"synpath/diagnose/routing"
)

// soundsClosed reports whether the request got what a closed port answers. For TCP that is never an ICMP error.
func (v *Visit) soundsClosed() bool {
	t := v.Trace
	return v.IsFirst() && (t.Outcome() == correlate.Refused || t.Proto == correlate.UDP && t.Rejection().IsPortUnreachable())
}

func (v *Visit) isDelivered() bool { return v.IsFirst() && v.Route().Verdict == routing.Local }

// noListener ends a request for which the namespace is known to have no socket.
func noListener(v *Visit) *End {
	t := v.Trace
	if t.isSample || v.Proto == correlate.ICMPEcho || !v.couldHaveEnded() || !v.isDelivered() {
		return nil
	}
	if v.DropReason() == NetfilterDrop || v.stoppedEveryWay() {
		return nil // It never got to the sockets, so a listener would not have helped.
	}
	// ICMP errors are rate-limited, so a closed UDP port may be silent. So is a TCP port whose reset a rule drops.
	kernelSaysSo := v.DropReason() == "NO_SOCKET"
	if !v.soundsClosed() && !v.predicted() && !kernelSaysSo && (v.Proto != correlate.UDP || t.WasRefused()) {
		return nil
	}
	dst := v.RoutedTo()[0]
	listener, known := v.State.Listening(uint8(v.Proto), dst)
	// The agent cannot see whether a socket on all IPv6 addresses takes IPv4 too.
	only6 := listener != nil && !listener.Addr.IsValid() && dst.Addr().Is4() && kernelSaysSo
	if !known || listener != nil && !only6 && !v.boundElsewhere(dst) {
		return nil
	}
	return &End{Kind: NoListener, Visit: v}
}

// ResetEnd returns what stops the reset that a closed TCP port answers with, or nil.
func (v *Visit) ResetEnd() *End {
	if reset := v.localReply(); reset != nil {
		return unrouted(reset)
	}
	return nil
}

// IgnorePingSysctl names the setting that keeps a host from answering ping, for the IP version of an address.
func IgnorePingSysctl(version netip.Addr) string {
	if version.Is6() {
		return "net.ipv6.icmp.echo_ignore_all"
	}
	return "net.ipv4.icmp_echo_ignore_all"
}

func pingIgnored(v *Visit) *End {
	if v.Proto != correlate.ICMPEcho || !v.couldHaveEnded() || v.Trace.WasRefused() || !v.isDelivered() {
		return nil
	}
	if ignores, _ := v.State.Sysctl(IgnorePingSysctl(v.Dst.Addr.IP())); ignores == 0 {
		return nil
	}
	return &End{Kind: PingIgnored, Visit: v}
}

// boundElsewhere reports whether every socket on the port is bound to another interface than the request came in by.
func (v *Visit) boundElsewhere(dst netip.AddrPort) bool {
	in := v.State.Link(v.InIface())
	return in != nil && v.Trace.WasRefused() && !slices.ContainsFunc(v.State.Listeners, func(s host.Listener) bool {
		return s.Proto == uint8(v.Proto) && s.Port == dst.Port() && (s.Iface == "" || s.Iface == in.Name || s.Iface == in.Master)
	})
}

// refusedByHost is for a host whose sockets were not saved, once its rules have been ruled out.
func refusedByHost(v *Visit) *End {
	refusedHere := v.soundsClosed() && v.SentRefusal() && v.isDelivered()
	if !refusedHere || !v.HasRules() || v.State.Listeners != nil || len(v.Suspects()) > 0 {
		return nil
	}
	return &End{Kind: NoListener, Visit: v}
}

// refusedByPod finds an answer that came out of a namespace that was not saved. The host's rules and sockets mean nothing there.
func refusedByPod(v *Visit) *End {
	if !v.soundsClosed() || !v.RefusalCameBack() && (!v.HeadsForPod() || !v.SentRefusal()) {
		return nil
	}
	if inner, _ := v.leftFor(); inner != nil {
		return nil
	}
	if pod := v.Trace.HolderNear(v.Namespace, v.NextHop()); pod != nil && pod.Inner != nil {
		return nil
	}
	return &End{Kind: RefusedByPod, Visit: v}
}

// RefusalCameBack reports whether the refusal was first seen on the pod's link that the request left by.
func (v *Visit) RefusalCameBack() bool {
	at := v.Trace.RefusedAt()
	return v.HandedToPod() && at != nil && at.Host == v.Host && at.Iface == v.Left.Iface
}

func emptyVirtualService(v *Visit) *End {
	virtual := v.State.VirtualService(uint8(v.Proto), v.Dst.AddrPort())
	takesConnections := func(b host.Backend) bool { return b.Weight > 0 }
	if virtual == nil || !v.IsFirst() || !v.couldHaveEnded() || slices.ContainsFunc(virtual.Backends, takesConnections) {
		return nil
	}
	return &End{Kind: NoBackend, Visit: v}
}

// noListedBackend goes by the cluster's word, where the node's rules were not saved or an eBPF program does their job.
func noListedBackend(v *Visit) *End {
	t := v.Trace
	if v.Node == nil || !v.IsFirst() || t.Server() != v.Dst || !v.couldHaveEnded() {
		return nil
	}
	service := t.ServiceAt(v.Proto, v.Dst)
	front := service.Listed
	if front == nil || !front.Service.EndpointsKnown {
		return nil
	}
	onlyLocal := front.Service.InternalLocal
	if front.Via != cluster.ViaClusterIP {
		onlyLocal = front.Service.ExternalLocal && !t.IsPod(v.Src.Addr) && v.Entry != firewall.Sent
	}
	if here, elsewhere := service.Backends(v.Node, v.Dst.Addr.IP().Is6()); here > 0 || elsewhere > 0 && !onlyLocal {
		return nil
	}
	return &End{Kind: NoBackend, Visit: v}
}
