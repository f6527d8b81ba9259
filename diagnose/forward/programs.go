package forward

import (
	"slices"
	"strings"

	"synpath/capture/host"
	"synpath/diagnose/firewall"
	"synpath/diagnose/routing"
	"synpath/diagnose/topology"
	"synpath/internal/starts"
)

// Programs returns the tc filters and BPF programs that the packet meets here and that may drop it, in order.
func (v *Visit) Programs() (met []*host.Attachment) {
	for _, hook := range []host.Hook{host.HookConnect, host.HookXDP, host.HookIngress, host.HookEgress, host.HookQueue} {
		met = append(met, v.ProgramsAt(hook)...)
	}
	return met
}

// ProgramsAt is Programs for one hook.
func (v *Visit) ProgramsAt(hook host.Hook) (met []*host.Attachment) {
	if v.State == nil || len(v.State.Attachments) == 0 {
		return nil
	}
	var ifaces []string
	atSocket := v.Entry == firewall.Sent
	switch hook {
	case host.HookXDP, host.HookIngress:
		ifaces, atSocket = []string{v.In, v.InIface()}, v.Route().Verdict == routing.Local
	case host.HookEgress, host.HookQueue:
		ifaces = []string{v.OutIface()}
	}
	if drop := v.Drop(); drop != nil { // It knows the bridge's port.
		ifaces = append(ifaces, drop.Iface)
	}
	slices.Sort(ifaces)
	for _, iface := range slices.Compact(ifaces) {
		if iface != "" {
			met = append(met, v.State.Attached(iface, hook)...)
		}
	}
	if atSocket && (hook != host.HookConnect || v.IsFirst()) {
		met = append(met, v.State.Attached("", hook)...)
	}
	return met
}

// hookOfReason returns the hook that one of the kernel's drop reasons stands for, or "".
func hookOfReason(reason string) host.Hook {
	switch {
	case reason == "XDP":
		return host.HookXDP
	case reason == "TC_INGRESS":
		return host.HookIngress
	case reason == "TC_EGRESS", reason == "BPF_CGROUP_EGRESS":
		return host.HookEgress
	case strings.HasPrefix(reason, "QDISC_"):
		return host.HookQueue
	}
	return ""
}

// droppedByProgram goes by the kernel's own record. XDP comes ahead of the next host's capture, so that drop is looked for
// from the sender.
func droppedByProgram(v *Visit) *End {
	if v.Left != nil {
		if v = v.UnseenArrival(); v == nil || v.DropReason() != "XDP" {
			return nil
		}
	}
	hook := hookOfReason(v.DropReason())
	if hook == "" {
		return nil
	}
	end := &End{Kind: DroppedByProgram, Visit: v, Hook: hook, Programs: v.ProgramsAt(hook)}
	elsewhere := func(a *host.Attachment) bool {
		return a.Iface != "" && v.Drop().Iface != "" && a.Iface != v.Drop().Iface
	}
	end.Programs = slices.DeleteFunc(end.Programs, elsewhere)
	// A queue drops packets for a link without a carrier too, and a tunnel device's drop shows as its queue's.
	if hook == host.HookQueue && len(end.Programs) == 0 {
		return nil
	}
	if counted := v.countingDrops(end.Programs); len(counted) > 0 && len(end.Programs) > 1 {
		end.Programs = counted
	}
	return end
}

// UnseenArrival returns the visit that a packet which left would make on the host that should see it next, or nil.
func (v *Visit) UnseenArrival() *Visit {
	var next *topology.Namespace
	if v.Left != nil && v.Trace.HasState {
		next = v.ExpectedAt()
	}
	if next == nil || next.State == nil || len(next.State.Attachments) == 0 {
		return nil
	}
	in := ""
	if link := next.State.Holder(v.NextAddress().IP()); link != nil {
		in = link.Name
	}
	return v.next(next, firewall.Received, in)
}

func (v *Visit) countingDrops(programs []*host.Attachment) []*host.Attachment {
	return slices.DeleteFunc(slices.Clone(programs), func(a *host.Attachment) bool { return v.State.DropsDuringCapture(a) == 0 })
}

// countedByProgram blames a filter whose counter rose, for a packet that vanished here. Where the kernel recorded its drops
// and this is not among them, only a redirect can have taken it.
func countedByProgram(v *Visit) *End {
	if v.predicted() || v.Left != nil || v.Trace.WasRefused() || !v.SeesEverything() || v.DropReason() != "" || v.State == nil {
		return nil
	}
	counted := slices.DeleteFunc(v.countingDrops(v.Programs()), func(a *host.Attachment) bool {
		if target := a.RedirectsTo(); target != "" {
			link := v.State.Link(target)
			return link != nil && link.Kind == "ifb" && !link.Down // That hands the packet back.
		}
		return v.State.Drops != nil
	})
	if len(counted) == 0 {
		return nil
	}
	return &End{Kind: DroppedByProgram, Visit: v, Hook: counted[0].Hook, Programs: counted}
}

// PluginOf returns "cilium" or "calico" if that network plug-in runs here and has attached one of the programs, or else "".
func (v *Visit) PluginOf(programs []*host.Attachment) string {
	for _, a := range programs {
		switch {
		case starts.WithAny(a.Program, "cil_", "bpf_lxc", "bpf_host", "bpf_overlay") && v.State.Link("cilium_host") != nil:
			return "cilium"
		case strings.HasPrefix(a.Program, "cali"):
			return "calico"
		}
	}
	return ""
}
