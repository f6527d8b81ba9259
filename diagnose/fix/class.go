package fix

import (
	"net/netip"
	"strings"

	"synpath/capture"
	"synpath/correlate"
	"synpath/diagnose/firewall"
	"synpath/diagnose/forward"
	"synpath/internal/netfacts"
)

// ClassOf returns the packets that a fix should let past a rule: the flow's two ends and its port. An end whose address
// does not last stands as its network.
func ClassOf(v *forward.Visit, e firewall.Event) firewall.Class {
	t, class := v.Trace, e.Class()
	if v.IsReply && !v.IsOuter() && v.Proto != correlate.ICMPEcho {
		class.SrcPort, class.DstPort, class.Established = e.Packet.Src.Port(), 0, v.Conn().State == firewall.Established
	}
	if !t.StandsForItsKind() && !v.IsOuter() {
		class = withEveryBackend(v, class)
		class.Src, class.Dst = lastingRange(v, class.Src), lastingRange(v, class.Dst)
		// Only what a port forward sends to the containers' network needs to pass.
		isForwardedPort := v.IsFirst() && e.Packet.Dst.IsValid() && e.Packet.Dst != v.Dst.AddrPort() && t.Service().Name == ""
		class.Translated = isForwardedPort && !class.Dst.IsSingleIP()
		return class
	}
	// Every node needs the overlay, and a sample packet stands for all of its kind.
	widen := func(p netip.Prefix) netip.Prefix {
		if subnet := t.SubnetAround(p.Addr()); subnet.IsValid() && !v.Holds(p.Addr()) && !t.PodPrefix(p.Addr()).IsValid() {
			return subnet
		}
		return t.NetworkOf(p.Addr())
	}
	if class.Src.IsValid() && class.Dst.IsValid() {
		class.Src, class.Dst = widen(class.Src), widen(class.Dst)
	}
	if !v.IsOuter() && t.Dst.Port == forward.AnyPort {
		class.Proto, class.SrcPort, class.DstPort = 0, 0, 0
	}
	return class
}

// withEveryBackend widens a Service's pod to the pod range, since the next connection may be given to another.
func withEveryBackend(v *forward.Visit, class firewall.Class) firewall.Class {
	backend := &class.Dst
	if v.IsReply {
		backend = &class.Src
	}
	addr := backend.Addr()
	if !addr.IsValid() && !v.IsReply && len(v.RoutedTo()) > 0 { // The DNAT picks one at random.
		addr = v.RoutedTo()[0].Addr()
	}
	if addr.IsValid() && v.Trace.IsPod(capture.AddrOf(addr)) && v.Trace.Service().Name != "" {
		*backend = v.Trace.NetworkOf(addr)
	}
	return class
}

// lastingRange widens a container's address to its network, since it gets another one when it restarts.
func lastingRange(v *forward.Visit, p netip.Prefix) netip.Prefix {
	if !p.IsSingleIP() || v.Holds(p.Addr()) {
		return p
	}
	link, subnet := v.SubnetOf(p.Addr())
	if link != nil && isContainerBridge(link.Name) && !v.Trace.PodPrefix(p.Addr()).IsValid() {
		return subnet
	}
	return p
}

func isContainerBridge(name string) bool {
	isDockers := strings.HasPrefix(name, "br-") && netfacts.IfaceIs(name, netfacts.LocalNetwork)
	return isDockers || netfacts.IfaceIs(name, netfacts.PodBridge)
}
