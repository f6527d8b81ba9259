//go:build linux

package snapshot

import (
	"context"
	"encoding/json"
	"errors"
	"slices"

	"github.com/vishvananda/netlink"

	"synpath/capture/host"
)

// saveAttachments lists the tc filters, queues and BPF programs of every link.
func saveAttachments(_ context.Context, c *collection) {
	links, err := c.links()
	if err != nil {
		return // saveNetwork reports it
	}
	all, names := cgroupPrograms(), linkNames{}
	for _, l := range links {
		names[l.Attrs().Index] = l.Attrs().Name
		all = append(all, linkPrograms(l)...)
	}
	qdiscs, err := untilConsistent(func() ([]netlink.Qdisc, error) { return netlink.QdiscList(nil) })
	for _, qdisc := range qdiscs {
		attached, listErr := names.attachedTo(qdisc)
		all, err = append(all, attached...), errors.Join(err, listErr)
	}
	text, _ := json.MarshalIndent(all, "", " ") // It holds only strings and numbers.
	c.save(host.AttachmentsFile, append(text, '\n'), err)
}

// limitingQueues drop packets on purpose. The others do so only when they are full.
var limitingQueues = []string{"netem", "tbf", "htb", "hfsc", "cake", "blackhole", "plug"}

// attachedTo returns a qdisc's filters, and the qdisc itself if it is a queue that limits or has dropped packets.
func (names linkNames) attachedTo(qdisc netlink.Qdisc) (found []host.Attachment, err error) {
	attrs := qdisc.Attrs()
	var drops uint64
	if stats := attrs.Statistics; stats != nil && stats.Queue != nil {
		drops = uint64(stats.Queue.Drops)
	}
	addFilters := func(hook host.Hook, parent uint32) {
		device := &netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: attrs.LinkIndex}}
		filters, listErr := untilConsistent(func() ([]netlink.Filter, error) { return netlink.FilterList(device, parent) })
		err = errors.Join(err, listErr)
		for _, filter := range filters {
			a := names.filter(hook, filter)
			if a.Kind == "bpf" { // It has no counter of its own.
				a.Drops = drops
			}
			found = append(found, a)
		}
	}
	switch qdisc.Type() {
	case "noqueue":
	case "clsact":
		addFilters(host.HookIngress, netlink.HANDLE_MIN_INGRESS)
		addFilters(host.HookEgress, netlink.HANDLE_MIN_EGRESS)
	case "ingress":
		addFilters(host.HookIngress, attrs.Handle)
	default:
		queue := host.Attachment{Iface: names.of(attrs.LinkIndex), Hook: host.HookQueue, Kind: qdisc.Type(), Handle: attrs.Handle}
		if queue.Drops = drops; drops > 0 || slices.Contains(limitingQueues, queue.Kind) {
			found = append(found, queue)
		}
		if attrs.Handle != 0 { // Only a qdisc that someone added can have filters.
			addFilters(host.HookQueue, attrs.Handle)
		}
	}
	return found, err
}

func (names linkNames) filter(hook host.Hook, filter netlink.Filter) host.Attachment {
	attrs := filter.Attrs()
	a := host.Attachment{Iface: names.of(attrs.LinkIndex), Hook: hook, Kind: filter.Type()}
	a.Priority, a.Handle = attrs.Priority, attrs.Handle
	var actions []netlink.Action
	switch f := filter.(type) {
	case *netlink.BpfFilter:
		a.Program, a.ProgramID = f.Name, uint32(f.Id)
	case *netlink.U32:
		actions = f.Actions
	case *netlink.Flower:
		actions = f.Actions
	case *netlink.MatchAll:
		actions = f.Actions
	case *netlink.FwFilter:
		actions = f.Actions
	default:
		a.Actions = []string{host.UnknownAction}
	}
	for _, action := range actions {
		a.Actions = append(a.Actions, names.action(action))
		switch stats := action.Attrs().Statistics; {
		case stats == nil || stats.Basic == nil || stats.Queue == nil:
		case a.RedirectsTo() != "":
			a.Drops += uint64(stats.Basic.Packets)
		default:
			a.Drops += uint64(stats.Queue.Drops)
		}
	}
	return a
}

func (names linkNames) action(action netlink.Action) string {
	mirred, isMirred := action.(*netlink.MirredAction)
	switch {
	case action.Attrs().Action == netlink.TC_ACT_SHOT:
		return "drop"
	case !isMirred:
		return action.Type()
	case mirred.MirredAction == netlink.TCA_EGRESS_REDIR || mirred.MirredAction == netlink.TCA_INGRESS_REDIR:
		return "redirect dev " + names.of(mirred.Ifindex)
	}
	return "mirror dev " + names.of(mirred.Ifindex)
}
