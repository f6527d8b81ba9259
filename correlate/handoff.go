package correlate

import (
	"cmp"
	"slices"

	"synpath/capture"
	"synpath/capture/packet"
)

// A proxy ends one connection and opens another, and no field ties the two. They are linked where a host opens a
// connection just after nearly each one that it accepts on some address, sooner than chance would have it.
const (
	handoffWindow = 250e6 // long enough for a TLS handshake and a request
	handoffShare  = 0.8   // of the accepted connections that must be followed by one
	handoffChance = 0.1   // the most that a gap may be, as a share of the usual time between connections
	sshPort       = 22    // what follows a login is a command, not a hand-off
)

// connectionEnd is a connection that ends on a host, or starts there.
type connectionEnd struct {
	ref    runRef
	path   *Path
	time   int64
	local  capture.Endpoint
	peer   capture.Addr
	closed int64 // 0 if that was not seen
	// own means that the socket is the host's own, so that another of its addresses may be the same program's.
	own   bool
	taken bool
}

func (r *Result) findHandoffs() {
	if r.large {
		return
	}
	accepted, opened := make([][]*connectionEnd, len(r.Hosts)), make([][]*connectionEnd, len(r.Hosts))
	b := r.newBuilder()
	for i := range r.shards {
		for run := range r.shards[i].ends {
			ref := runRef{uint32(i), uint32(run)}
			f := b.build(ref)
			if f == nil || f.Proto != TCP || !r.timed[f.Hops[0].host] {
				continue
			}
			first, last, path := &f.Hops[0], &f.Hops[len(f.Hops)-1], r.pathOf(f)
			opened[first.host] = append(opened[first.host],
				&connectionEnd{ref: ref, path: path, time: first.Time, local: f.Origin.Src, peer: first.Dst.Addr, own: first.Dir == packet.Out})
			if f.Reply == Answer && f.ReplyHops[0].host == last.host && last.Dst.Port != sshPort {
				end := &connectionEnd{ref: ref, path: path, time: f.ReplyHops[0].Time, local: last.Dst, peer: last.Src.Addr, own: last.Dir == packet.In}
				if stream, _ := r.streamAfter(&b.request[len(b.request)-1]); stream != nil {
					end.closed = stream.Closed
				}
				accepted[last.host] = append(accepted[last.host], end)
			}
		}
	}
	r.handoffs = map[runRef]runRef{}
	for host := range r.Hosts {
		r.linkHandoffs(accepted[host], opened[host])
	}
}

func (r *Result) linkHandoffs(accepted, opened []*connectionEnd) {
	if len(accepted) == 0 || len(opened) == 0 {
		return
	}
	slices.SortFunc(opened, func(a, b *connectionEnd) int {
		return cmp.Or(cmp.Compare(a.time, b.time), cmp.Compare(a.local.Port, b.local.Port))
	})
	slices.SortFunc(accepted, func(a, b *connectionEnd) int {
		return cmp.Or(a.local.Addr.Compare(b.local.Addr), cmp.Compare(a.local.Port, b.local.Port), cmp.Compare(a.time, b.time))
	})
	const quiet, convincing = 4, 3
	window := int64(handoffWindow)
	if len(opened) > quiet {
		usualGap := float64(opened[len(opened)-1].time-opened[0].time) / float64(len(opened)-1)
		window = min(window, int64(usualGap*handoffChance))
	}
	for len(accepted) > 0 {
		size := 1
		for size < len(accepted) && accepted[size].local == accepted[0].local {
			size++
		}
		if len(opened) <= quiet || size >= convincing {
			r.linkListener(accepted[:size], opened, window)
		}
		accepted = accepted[size:]
	}
}

// linkListener pairs the connections accepted on one address with those opened next, in order.
func (r *Result) linkListener(accepted, opened []*connectionEnd, window int64) {
	var pairs [][2]*connectionEnd
	for _, in := range accepted {
		next, _ := slices.BinarySearchFunc(opened, in.time, func(out *connectionEnd, time int64) int { return cmp.Compare(out.time, time) })
		for _, out := range opened[next:min(next+maxCompared, len(opened))] {
			if out.time-in.time > window || in.closed != 0 && out.time > in.closed {
				break
			}
			callsBack := out.peer == in.peer && !in.peer.IP().IsLoopback()
			if !out.taken && out.ref != in.ref && !callsBack && (out.local.Addr == in.local.Addr || in.own && out.own) {
				out.taken, pairs = true, append(pairs, [2]*connectionEnd{in, out})
				break
			}
		}
	}
	convinced := float64(len(pairs)) >= handoffShare*float64(len(accepted))
	for _, pair := range pairs {
		in, out := pair[0], pair[1]
		if out.taken = convinced; !convinced {
			continue
		}
		r.handoffs[in.ref] = out.ref
		if in.path != nil && in.path.Next == nil && out.path != in.path {
			in.path.Next = out.path
		}
	}
}
