//go:build linux

// Package drops records the kernel's reasons for dropping packets in every network namespace. It needs root,
// BTF, and a kfree_skb tracepoint that gives a reason: Linux 5.17, or a distribution's backport.
package drops

import (
	"context"
	"encoding/json"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/vishvananda/netlink"

	"synpath/capture/host"
	"synpath/capture/internal/eventlog"
	"synpath/capture/netns"
	"synpath/capture/packet"
	"synpath/capture/stream"
)

// Recorder is a running record of drops.
type Recorder struct {
	probe       *probe
	decoder     packet.Decoder
	drops       eventlog.Log[host.Drop]
	innerDrops  eventlog.Log[innerDrop]
	whole       sync.Map // the namespaces of KeepSent
	linkNames   map[int]string
	stopPolling func()
	lost        [2]bool // by origin
	notify      atomic.Pointer[func(*host.Drop)]
}

// origin tells the drops in the host's own network namespace from all others.
type origin int

const (
	own origin = iota
	inner
)

// innerDrop is a drop in another namespace. Its links get their names only if that namespace is saved.
type innerDrop struct {
	host.Drop
	namespace netns.ID
	iface, in int
}

// event is one drop as the kernel tells it.
type event struct {
	reason, function string
	namespace        netns.ID
	iface, in        int
	time             int64
	headers          []byte // from the IP header on
}

// Start returns once drops are being recorded, or with an error that says what the kernel lacks. Keep reports whether a
// drop belongs to a captured flow. It may be called from another goroutine.
func Start(keep func(*host.Drop) bool, early stream.EarlySender, vxlanPorts []uint16) (*Recorder, error) {
	probe, err := attach()
	if err != nil {
		return nil, fmt.Errorf("the kernel's drop reasons are not available: %w", err)
	}
	r := &Recorder{probe: probe, decoder: packet.Decoder{ExtraVXLANPorts: vxlanPorts}, linkNames: map[int]string{0: ""}}
	r.drops = eventlog.Log[host.Drop]{
		Keep: withFirstXDPDrops(keep), Identity: identity, Merge: func(kept, _ *host.Drop) { kept.Count++ },
		AppendLine: appendLine, File: host.DropsFile, EarlySender: early,
	}
	r.innerDrops = eventlog.Log[innerDrop]{
		Keep: func(d *innerDrop) bool {
			_, isWhole := r.whole.Load(d.namespace)
			return isWhole && d.in == 0 || keep(&d.Drop)
		},
		Identity: func(d innerDrop) innerDrop { d.Drop = identity(d.Drop); return d },
		Merge:    func(kept, _ *innerDrop) { kept.Count++ },
	}
	r.stopPolling = eventlog.Poll(func(context.Context) bool { return r.drain() })
	return r, nil
}

// Notify has f called, from another goroutine, within some 25 ms of each drop in any namespace. The drop's links have no
// names, and f must not keep it.
func (r *Recorder) Notify(f func(*host.Drop)) { r.notify.Store(&f) }

// KeepSent keeps every drop of a packet that a namespace itself sends. Such a packet may end before any capture sees it.
func (r *Recorder) KeepSent(namespace netns.ID) { r.whole.Store(namespace, true) }

func identity(drop host.Drop) host.Drop {
	drop.Count, drop.Time = 0, 0
	return drop
}

func appendLine(text []byte, drop *host.Drop) []byte {
	line, _ := json.Marshal(drop) // It holds only strings, numbers and addresses.
	return append(append(text, line...), '\n')
}

func (r *Recorder) drain() (more bool) {
	for _, from := range []origin{own, inner} {
		complete := r.probe.drain(from, func(e *event) { r.add(from, e) })
		r.lost[from] = r.lost[from] || !complete
	}
	return !r.drops.Overflowed
}

func (r *Recorder) add(from origin, e *event) {
	drop, ok := r.describe(e)
	if !ok {
		return
	}
	if notify := r.notify.Load(); notify != nil {
		(*notify)(&drop)
	}
	if from == inner {
		r.innerDrops.Add(innerDrop{drop, e.namespace, e.iface, e.in})
		return
	}
	drop.Iface, drop.In = linkName(r.linkNames, e.iface), linkName(r.linkNames, e.in)
	r.drops.Add(drop)
}

// linkName names a link of the calling thread's namespace, and remembers the names. One that is gone has none.
func linkName(names map[int]string, index int) string {
	if _, known := names[index]; !known {
		names[index] = ""
		if link, err := netlink.LinkByIndex(index); err == nil {
			names[index] = link.Attrs().Name
		}
	}
	return names[index]
}

// describe returns false unless the event is the loss of a packet that could belong to a flow.
func (r *Recorder) describe(e *event) (drop host.Drop, ok bool) {
	const anyLength = 1 << 16
	p := r.decoder.Decode(packet.LinkRaw, e.headers, anyLength)
	srcPort, dstPort := p.SrcPort, p.DstPort
	switch p.Kind {
	case packet.Other, packet.Neighbour:
		return drop, false
	case packet.EchoRequest:
		srcPort = p.EchoID
	case packet.EchoReply:
		dstPort = p.EchoID
	default:
	}
	if e.reason == host.NoReason && strings.Contains(e.function, "xdp") { // The kernel does not always say so.
		e.reason = "XDP"
	}
	// A packet or raw socket gets a copy, so the kernel frees one of the two with a reason though nothing is lost.
	isICMP := p.Proto == packet.ProtoICMP || p.Proto == packet.ProtoICMPv6
	atSocket := e.reason == "NO_SOCKET" || e.reason == "SOCKET_FILTER" || e.reason == "SOCKET_RCVBUFF"
	if e.reason == "PACKET_SOCK_ERROR" || isICMP && atSocket || e.reason == host.NoReason && !losesPackets(e.function) {
		return drop, false
	}
	drop = host.Drop{
		Reason: e.reason, Function: e.function, Count: 1, Time: e.time,
		Proto: p.Proto, Src: netip.AddrPortFrom(p.Src, srcPort), Dst: netip.AddrPortFrom(p.Dst, dstPort),
		Seq: p.Seq, Ack: p.Ack, Flags: p.Flags,
	}
	if t := p.Tunnel; t.Kind != packet.NoTunnel {
		drop.Outer = host.DropOuter{
			Kind: t.Kind.String(), Src: netip.AddrPortFrom(t.Src, t.SrcPort), Dst: netip.AddrPortFrom(t.Dst, t.DstPort),
		}
	}
	return drop, true
}

// losingFunctions begin the names of kernel functions that free a packet without a reason only when they lose it. Many
// others free copies, or packets that have done their job.
var losingFunctions = []string{"wg_", "vxlan_", "geneve_", "ip_tunnel_", "ip6_tnl_", "xfrm", "__xfrm", "ipvlan_", "tcf_"}

func losesPackets(function string) bool {
	return slices.ContainsFunc(losingFunctions, func(prefix string) bool { return strings.HasPrefix(function, prefix) })
}

const tooFast = "the kernel dropped packets too fast for every reason to be recorded"

// Stop ends the recording, and returns the file of the drops in the host's own namespace. It is called once.
func (r *Recorder) Stop() (files map[string][]byte, notices []string) {
	r.stopPolling()
	r.drain()
	r.probe.close()
	r.drops.Flush()
	r.innerDrops.Flush()
	if r.drops.Overflowed {
		saved := r.drops.EarlySender.Lines + eventlog.MaxKept
		notices = append(notices, fmt.Sprintf("only the kernel's first %d drop records were saved", saved))
	} else if r.lost[own] {
		notices = append(notices, tooFast)
	}
	return map[string][]byte{host.DropsFile: r.drops.Lines()}, notices
}

// In returns the file of the drops in another namespace. Call it after Stop. It is safe for concurrent use.
func (r *Recorder) In(namespace *netns.Handle) (files map[string][]byte, notices []string) {
	text, names := []byte{}, map[int]string{0: ""}
	err := namespace.Do(func() {
		for _, d := range r.innerDrops.Kept {
			if d.namespace == namespace.ID {
				d.Iface, d.In = linkName(names, d.iface), linkName(names, d.in)
				text = appendLine(text, &d.Drop)
			}
		}
	})
	if err != nil {
		return nil, []string{err.Error()}
	}
	if r.lost[inner] || r.innerDrops.Overflowed || r.drops.Overflowed {
		notices = append(notices, tooFast)
	}
	return map[string][]byte{host.DropsFile: text}, notices
}

// maxXDPDrops keeps an XDP firewall under a flood from crowding out the other records.
const maxXDPDrops = 256

// withFirstXDPDrops also keeps what XDP drops. That never reaches the capture, so keep cannot know its flow.
func withFirstXDPDrops(keep func(*host.Drop) bool) func(*host.Drop) bool {
	var count atomic.Int64
	return func(drop *host.Drop) bool { return keep(drop) || drop.Reason == "XDP" && count.Add(1) <= maxXDPDrops }
}
