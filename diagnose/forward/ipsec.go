package forward

import (
	"net/netip"

	"synpath/capture/host"
	"synpath/capture/packet"
	"synpath/diagnose/firewall"
	"synpath/diagnose/routing"
)

// ProtoESP and IKEPort are those of IPsec's packets and of its key exchange.
const (
	ProtoESP = 50
	IKEPort  = 500
)

// ipsecPolicy returns the policy of a direction that wins for a packet with these addresses, or nil.
func (v *Visit) ipsecPolicy(dir string, src, dst netip.AddrPort) (best *host.IPsecPolicy) {
	for i := range v.State.IPsec {
		p := &v.State.IPsec[i]
		if p.Dir != dir || p.IfID != 0 || !p.Src.Contains(src.Addr()) || !p.Dst.Contains(dst.Addr()) {
			continue
		}
		samePorts := (p.SrcPort == 0 || p.SrcPort == src.Port()) && (p.DstPort == 0 || p.DstPort == dst.Port())
		sameProto := p.Proto == 0 || p.Proto == v.wireProto()
		sameMark := v.Firewall().Final.Mark&p.MarkMask == p.Mark
		sameLink := p.Iface == "" || dir == "out" && p.Iface == v.OutIface()
		if samePorts && sameProto && sameMark && sameLink && (best == nil || p.Priority < best.Priority) {
			best = p
		}
	}
	return best
}

// meetsIPsec reports whether the IP stack looks at the packet, and has policies. IPsec's own packets pass them by.
func (v *Visit) meetsIPsec() bool {
	isIPsecs := v.Trace.Carries != nil && v.Trace.Carries.WireGuard() == nil
	return v.State != nil && len(v.State.IPsec) > 0 && !isIPsecs && !v.IsLookup && len(v.RoutedTo()) == 1
}

// IPsecOut returns the policy for the packet as it leaves, which is after SNAT, or nil.
func (v *Visit) IPsecOut() *host.IPsecPolicy {
	if !v.meetsIPsec() || v.Left != nil || v.Route().Verdict != routing.Send {
		return nil
	}
	src, dst := v.leavesWith()
	return v.ipsecPolicy("out", src, dst)
}

// IPsecBeforeSNAT returns the policy that would encrypt the packet if it kept its source, or nil.
func (v *Visit) IPsecBeforeSNAT() *host.IPsecPolicy {
	if !v.meetsIPsec() || v.Route().Verdict != routing.Send {
		return nil
	}
	src, _ := v.Wire()
	if policy := v.ipsecPolicy("out", src.AddrPort(), v.RoutedTo()[0]); policy != nil && policy.Encrypt {
		return policy
	}
	return nil
}

// ipsecIn returns the policy for a packet that came in, or nil.
func (v *Visit) ipsecIn() *host.IPsecPolicy {
	if !v.meetsIPsec() || v.Entry != firewall.Received {
		return nil
	}
	src, dst := v.Wire()
	if v.Route().Verdict == routing.Local {
		return v.ipsecPolicy("in", src.AddrPort(), dst.AddrPort())
	}
	return v.ipsecPolicy("fwd", src.AddrPort(), dst.AddrPort()) // The kernel undoes DNAT for this check.
}

func (v *Visit) ipsecPeer(policy *host.IPsecPolicy) netip.Addr {
	if policy.Remote.IsValid() {
		return policy.Remote
	}
	return v.RoutedTo()[0].Addr()
}

func stoppedByIPsec(v *Visit) *End {
	if v.Left != nil || v.Trace.WasRefused() {
		return nil
	}
	rose := func(counter string) bool {
		rise, _ := v.State.Growth(counter)
		return rise > 0 && !v.predicted()
	}
	switch in := v.ipsecIn(); {
	case in == nil:
	case in.Block:
		return &End{Kind: IPsecBlocks, Visit: v, IPsec: in}
	case in.Encrypt && !in.Optional && (v.cameInClear() || rose(host.IPsecInNotWrapped)):
		return &End{Kind: NotEncrypted, Visit: v, IPsec: in}
	}
	out := v.IPsecOut()
	switch {
	case out == nil:
		return nil
	case out.Block:
		return &End{Kind: IPsecBlocks, Visit: v, IPsec: out}
	case !out.Encrypt || out.Optional || v.predicted():
		return nil
	}
	// The policy does not say whether ESP travels bare or in UDP, so only a counter can show that a rule stops it.
	stopped := func(proto uint8, port uint16) *End {
		return stoppedCarrier(v.carrier(proto, netip.AddrPortFrom(out.Local, port), netip.AddrPortFrom(v.ipsecPeer(out), port),
			0))
	}
	if !rose(host.IPsecOutNoKeys) {
		if end := stopped(ProtoESP, 0); end.countedDuringCapture() {
			return end
		}
		return nil
	}
	if end := stopped(packet.ProtoUDP, IKEPort); end.countedDuringCapture() {
		return end
	}
	return &End{Kind: IPsecHasNoKeys, Visit: v, IPsec: out}
}

// cameInClear reports whether the neighbour that sent the packet here is known not to have encrypted it.
func (v *Visit) cameInClear() bool {
	sender := v.Previous
	if sender == nil || sender.State == nil || sender.State.IPsec == nil || !v.Holds(sender.NextHop()) {
		return false
	}
	return !sender.EntersVPN()
}
