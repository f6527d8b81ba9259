package forward

import (
	"synpath/capture/host"
	"synpath/diagnose/firewall"
)

// DisableIPv6Sysctl names the setting that turns IPv6 off on the link that the packet came in by.
func (v *Visit) DisableIPv6Sysctl() string {
	return host.IfaceSysctl(v.InIface(), "disable_ipv6", true)
}

// ipv6Off is the kernel's first check of a received IPv6 packet, ahead of netfilter and routing.
func ipv6Off(v *Visit) *End {
	if v.Arrived == nil || v.Entry != firewall.Received || !v.Source().Is6() || !v.couldHaveEnded() || v.Trace.WasRefused() {
		return nil
	}
	// A bridge passes frames on whatever its own setting is, and a multicast packet is not meant for this host alone.
	if _, dst := v.Wire(); v.IsBridge(v.InIface()) || dst.Addr.IP().IsMulticast() {
		return nil
	}
	if off, _ := v.State.Sysctl(v.DisableIPv6Sysctl()); off == 0 {
		return nil
	}
	return &End{Kind: IPv6Off, Visit: v}
}
