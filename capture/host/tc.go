package host

import (
	"errors"
	"slices"
	"strings"
)

// Attachment is something outside netfilter that can drop or divert packets: a tc filter, a BPF program or a queue.
type Attachment struct {
	// Iface is empty for a program on the root cgroup, which sees the packets of every socket.
	Iface string `json:"iface,omitempty"`
	Hook  Hook   `json:"hook"`
	// Kind is a tc classifier's ("bpf", "u32", "flower"...), a queue's ("netem", "tbf"...), or how a BPF program is
	// attached: "xdp", "xdpgeneric", "xdpoffload", "tcx", "netkit" or "cgroup".
	Kind string `json:"kind"`
	// Priority and Handle name a tc filter.
	Priority uint16 `json:"priority,omitempty"`
	Handle   uint32 `json:"handle,omitempty"`
	// Program and ProgramID are a BPF program's. A classic BPF filter has neither.
	Program   string `json:"program,omitempty"`
	ProgramID uint32 `json:"program_id,omitempty"`
	// Actions are a tc filter's, as in "drop", "police" or "redirect dev ifb0".
	Actions []string `json:"actions,omitempty"`
	// Drops counts the packets that a queue or a filter has dropped or redirected. The BPF filters of a link share one count.
	Drops uint64 `json:"drops,omitempty"`
}

// UnknownAction stands for the actions of a kind of filter that synpath cannot read.
const UnknownAction = "unknown"

// Hook is where an Attachment meets a packet.
type Hook string

// The hooks, in the order in which a forwarded packet meets them. A capture sees a packet only after XDP, and before
// HookIngress. It sees a packet that leaves only after HookEgress and HookQueue.
const (
	HookXDP     Hook = "xdp"
	HookIngress Hook = "ingress"
	HookEgress  Hook = "egress"
	HookQueue   Hook = "queue"
	// HookConnect is that of a cgroup program that may refuse or rewrite a connection before it has a packet.
	HookConnect Hook = "connect"
)

// IsFilter reports whether it is a tc filter, which `tc filter` shows.
func (a *Attachment) IsFilter() bool { return a.Priority != 0 }

// MayDrop is false for a filter that only sorts packets into classes, or marks them.
func (a *Attachment) MayDrop() bool {
	stops := func(action string) bool {
		verb, _, _ := strings.Cut(action, " ")
		return verb == "drop" || verb == "police" || verb == "redirect" || verb == "bpf" || verb == UnknownAction
	}
	return !a.IsFilter() || a.Kind == "bpf" || slices.ContainsFunc(a.Actions, stops)
}

// RedirectsTo returns the link to which a filter hands its packets, or "".
func (a *Attachment) RedirectsTo() string {
	for _, action := range a.Actions {
		if iface, found := strings.CutPrefix(action, "redirect dev "); found {
			return iface
		}
	}
	return ""
}

// Attached returns what is attached to a link at a hook and may drop a packet.
func (s *State) Attached(iface string, hook Hook) (found []*Attachment) {
	for i := 0; s != nil && i < len(s.Attachments); i++ {
		if a := &s.Attachments[i]; a.Iface == iface && a.Hook == hook && a.MayDrop() {
			found = append(found, a)
		}
	}
	return found
}

// DropsDuringCapture returns how many packets it dropped between the start and the end of the capture.
func (s *State) DropsDuringCapture(a *Attachment) uint64 {
	for _, before := range s.AttachmentsBefore {
		samePlace := before.Iface == a.Iface && before.Hook == a.Hook && before.Kind == a.Kind
		if samePlace && before.Priority == a.Priority && before.Handle == a.Handle {
			return a.Drops - min(before.Drops, a.Drops)
		}
	}
	return 0
}

func parseAttachments(text string) ([]Attachment, error) {
	return parseList(text, func(a *Attachment) (Attachment, error) {
		if a.Hook == "" || a.Kind == "" {
			return *a, errors.New("an entry has no hook or no kind")
		}
		return *a, nil
	})
}
