package correlate

import (
	"cmp"
	"slices"

	"synpath/capture"
	"synpath/capture/packet"
	"synpath/internal/slab"
)

// A proxy ends one connection and opens another, and no field ties the two. They are linked where a host opens a
// connection just after nearly each one that it accepts on some address, sooner than chance would have it.
const (
	handoffWindow  = 250e6 // long enough for a TLS handshake and a request
	handoffShare   = 0.8   // of the accepted connections that must be followed by one
	handoffChance  = 0.1   // the most that a gap may be, as a share of the usual time between connections
	fewConnections = 4     // so few opened connections have no usual rate
	minHandoffs    = 3     // the fewest accepted ones that count, among more
	sshPort        = 22    // what follows a login is a command, not a hand-off
)

// connectionEnd is a connection that ends on a host, or starts there.
type connectionEnd struct {
	ref    flowRef
	path   *Path
	time   int64
	local  capture.Endpoint
	peer   capture.Addr
	closed int64 // 0 if that was not seen
	// own means that the socket is the host's own, so that another of its addresses may be the same program's.
	own   bool
	taken bool
}

// hostEnds are the connections of one host.
type hostEnds struct{ accepted, opened []*connectionEnd }

func (r *Result) findHandoffs() {
	var proxies map[program]bool
	if r.large {
		if proxies = r.likelyProxies(); len(proxies) == 0 {
			return
		}
	}
	r.handoffs = map[flowRef]flowRef{}
	for _, ends := range r.connectionEnds(len(r.shards), proxies) {
		r.linkHandoffs(ends.accepted, ends.opened)
	}
}

// connectionEnds returns the ends of the first shards' connections, by host: those of the programs, or all if that is nil.
func (r *Result) connectionEnds(shards int, programs map[program]bool) []hostEnds {
	// A shard that holds far more than its share is a scan's, or is full of pings and datagrams.
	mostRuns := largeCapture + 2*r.total/len(r.shards)
	all, b := make([]hostEnds, len(r.Hosts)), r.newBuilder()
	var pool slab.Pool[connectionEnd]
	var end connectionEnd
	wanted := func(host uint32) bool { return programs == nil || programs[programOf(host, end.local.Addr, end.own)] }
	keep := func(ends *[]*connectionEnd) { *ends = append(*ends, &append(pool.Chunk(1), end)[0]) }
	for i := range shards {
		for run := range min(len(r.shards[i].ends), mostRuns) {
			ref := flowRef{uint32(i), uint32(run)}
			f := b.build(ref)
			if f == nil || f.Proto != TCP || !r.timed[f.Hops[0].host] {
				continue
			}
			first, last, path := &f.Hops[0], &f.Hops[len(f.Hops)-1], r.pathOf(f)
			end = connectionEnd{ref: ref, path: path, time: first.Time, local: f.Origin.Src, peer: first.Dst.Addr, own: first.Dir == packet.Out}
			if wanted(first.host) {
				keep(&all[first.host].opened)
			}
			if f.Reply != Answer || f.ReplyHops[0].host != last.host || last.Dst.Port == sshPort {
				continue
			}
			end = connectionEnd{ref: ref, path: path, time: f.ReplyHops[0].Time, local: last.Dst, peer: last.Src.Addr, own: last.Dir == packet.In}
			if wanted(last.host) {
				if stream, _ := r.streamAfter(&b.request[len(b.request)-1]); stream != nil {
					end.closed = stream.Closed
				}
				keep(&all[last.host].accepted)
			}
		}
	}
	return all
}

func (r *Result) linkHandoffs(accepted, opened []*connectionEnd) {
	if len(accepted) == 0 || len(opened) == 0 {
		return
	}
	slices.SortFunc(opened, func(a, b *connectionEnd) int {
		return cmp.Or(cmp.Compare(a.time, b.time), cmp.Compare(a.local.Port, b.local.Port))
	})
	window := int64(handoffWindow)
	if len(opened) > fewConnections {
		window = windowAmong(opened, 1)
	}
	eachListener(accepted, func(accepted []*connectionEnd) {
		if len(opened) <= fewConnections || len(accepted) >= minHandoffs {
			r.linkListener(accepted, opened, window)
		}
	})
}

// windowAmong is how soon a connection must be opened to be no accident. It takes a share of all, in order of time.
func windowAmong(opened []*connectionEnd, share float64) int64 {
	usualGap := share * float64(opened[len(opened)-1].time-opened[0].time) / float64(len(opened)-1)
	return min(handoffWindow, int64(usualGap*handoffChance))
}

// eachListener visits the connections that were accepted on each address, in order of time.
func eachListener(accepted []*connectionEnd, visit func([]*connectionEnd)) {
	slices.SortFunc(accepted, func(a, b *connectionEnd) int {
		return cmp.Or(a.local.Addr.Compare(b.local.Addr), cmp.Compare(a.local.Port, b.local.Port), cmp.Compare(a.time, b.time))
	})
	for len(accepted) > 0 {
		size := 1
		for size < len(accepted) && accepted[size].local == accepted[0].local {
			size++
		}
		visit(accepted[:size])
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
