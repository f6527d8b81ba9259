//go:build linux

package snapshot

import (
	"os"

	"github.com/cilium/ebpf"
	bpflink "github.com/cilium/ebpf/link"
	"github.com/vishvananda/netlink/nl"

	"synpath/capture/host"
)

// linkPrograms returns the BPF programs on a link that are not tc filters.
func linkPrograms(l link) (found []host.Attachment) {
	attrs := l.Attrs()
	if xdp := attrs.Xdp; xdp != nil && xdp.Attached {
		kinds := map[uint32]string{nl.XDP_ATTACHED_SKB: "xdpgeneric", nl.XDP_ATTACHED_HW: "xdpoffload"}
		kind, special := kinds[xdp.AttachMode]
		if !special {
			kind = "xdp"
		}
		found = append(found, program(attrs.Name, host.HookXDP, kind, ebpf.ProgramID(xdp.ProgId)))
	}
	add := func(hook host.Hook, kind string, point ebpf.AttachType) {
		for _, id := range attachedPrograms(attrs.Index, point) {
			found = append(found, program(attrs.Name, hook, kind, id))
		}
	}
	add(host.HookIngress, "tcx", ebpf.AttachTCXIngress)
	add(host.HookEgress, "tcx", ebpf.AttachTCXEgress)
	if l.Type() == "netkit" {
		add(host.HookIngress, "netkit", ebpf.AttachNetkitPeer)
		add(host.HookEgress, "netkit", ebpf.AttachNetkitPrimary)
	}
	return found
}

// cgroupPrograms returns the programs on the root cgroup that can stop or divert a connection.
func cgroupPrograms() []host.Attachment {
	found := []host.Attachment{}
	root, err := os.Open("/sys/fs/cgroup")
	if err != nil {
		return found
	}
	defer root.Close()
	add := func(hook host.Hook, point ebpf.AttachType) {
		for _, id := range attachedPrograms(int(root.Fd()), point) {
			found = append(found, program("", hook, "cgroup", id))
		}
	}
	add(host.HookConnect, ebpf.AttachCGroupInet4Connect)
	add(host.HookConnect, ebpf.AttachCGroupInet6Connect)
	add(host.HookIngress, ebpf.AttachCGroupInetIngress)
	add(host.HookEgress, ebpf.AttachCGroupInetEgress)
	return found
}

// attachedPrograms takes an interface's index or a cgroup's descriptor. A kernel that refuses the question is too old to
// have such programs.
func attachedPrograms(target int, point ebpf.AttachType) (ids []ebpf.ProgramID) {
	if result, err := bpflink.QueryPrograms(bpflink.QueryOptions{Target: target, Attach: point}); err == nil {
		for _, attached := range result.Programs {
			ids = append(ids, attached.ID)
		}
	}
	return ids
}

func program(iface string, hook host.Hook, kind string, id ebpf.ProgramID) host.Attachment {
	a := host.Attachment{Iface: iface, Hook: hook, Kind: kind, ProgramID: uint32(id)}
	if loaded, err := ebpf.NewProgramFromID(id); err == nil {
		defer loaded.Close()
		if info, err := loaded.Info(); err == nil {
			a.Program = info.Name
		}
	}
	return a
}
