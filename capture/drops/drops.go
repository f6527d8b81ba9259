// Package drops records the kernel's reasons for dropping packets in this process's network namespace. It needs root,
// BTF, and a kfree_skb tracepoint that gives a reason: Linux 5.17, or a distribution's backport.
package drops

import (
	"context"
	"encoding/json"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"synpath/capture/host"
	"synpath/capture/internal/eventlog"
	"synpath/capture/packet"
	"synpath/capture/stream"
)

// Recorder is a running record of drops.
type Recorder struct {
	probe       *probe
	decoder     packet.Decoder
	drops       eventlog.Log[host.Drop]
	stopPolling func()
	lost        bool
}

// event is one drop as the kernel tells it.
type event struct {
	reason, function string
	iface, in        string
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
	r := &Recorder{probe: probe, decoder: packet.Decoder{ExtraVXLANPorts: vxlanPorts}, drops: newLog(keep, early)}
	r.stopPolling = eventlog.Poll(func(context.Context) bool { return r.drain() })
	return r, nil
}

func newLog(keep func(*host.Drop) bool, early stream.EarlySender) eventlog.Log[host.Drop] {
	return eventlog.Log[host.Drop]{
		Keep: keep, File: host.DropsFile, EarlySender: early,
		Identity: func(drop host.Drop) host.Drop {
			drop.Count, drop.Time = 0, 0
			return drop
		},
		Merge: func(kept, _ *host.Drop) { kept.Count++ },
		AppendLine: func(text []byte, drop *host.Drop) []byte {
			line, _ := json.Marshal(drop) // holds only strings, numbers and addresses
			return append(append(text, line...), '\n')
		},
	}
}

func (r *Recorder) drain() (more bool) {
	complete := r.probe.drain(func(e *event) {
		if drop, ok := r.describe(e); ok {
			r.drops.Add(drop)
		}
	})
	r.lost = r.lost || !complete
	return !r.drops.Overflowed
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
	// A packet or raw socket gets a copy, so the kernel frees one of the two with a reason though nothing is lost.
	isICMP := p.Proto == packet.ProtoICMP || p.Proto == packet.ProtoICMPv6
	atSocket := e.reason == "NO_SOCKET" || e.reason == "SOCKET_FILTER" || e.reason == "SOCKET_RCVBUFF"
	if e.reason == "PACKET_SOCK_ERROR" || isICMP && atSocket || e.reason == host.NoReason && !losesPackets(e.function) {
		return drop, false
	}
	drop = host.Drop{
		Reason: e.reason, Function: e.function, Iface: e.iface, In: e.in, Count: 1, Time: e.time,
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

// Stop ends the recording, and returns the file of the drops to keep. It is called once.
func (r *Recorder) Stop() (files map[string][]byte, notices []string) {
	r.stopPolling()
	r.drain()
	r.probe.close()
	r.drops.Flush()
	if r.drops.Overflowed {
		saved := r.drops.EarlySender.Lines + eventlog.MaxKept
		notices = append(notices, fmt.Sprintf("only the kernel's first %d drop records were saved", saved))
	} else if r.lost {
		notices = append(notices, "the kernel dropped packets too fast for every reason to be recorded")
	}
	return map[string][]byte{host.DropsFile: r.drops.Lines()}, notices
}
