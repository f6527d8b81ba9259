package correlate

import (
	"slices"
	"strings"

	"synpath/capture"
	"synpath/capture/host"
	"synpath/capture/packet"
)

// translations are a host's conntrack entries that rewrite something, as a request's tuple before and after.
type translations struct {
	forward, backward map[protoTuple]tuple
}

type protoTuple struct {
	tuple
	proto Proto
}

func indexTranslations(state *host.State) *translations {
	if state == nil || len(state.Conntrack) == 0 {
		return nil
	}
	t := &translations{forward: map[protoTuple]tuple{}, backward: map[protoTuple]tuple{}}
	convert := func(c host.Tuple) tuple {
		return tuple{capture.AddrOf(c.Src.Addr()), capture.AddrOf(c.Dst.Addr()), c.Src.Port(), c.Dst.Port()}
	}
	for i := range state.Conntrack {
		c := &state.Conntrack[i]
		if c.Original.Src == c.Reply.Dst && c.Original.Dst == c.Reply.Src {
			continue
		}
		before, after, proto := convert(c.Original), convert(c.Reply).reversed(), Proto(packet.PlainProto(c.Proto))
		t.forward[protoTuple{before, proto}], t.backward[protoTuple{after, proto}] = after, before
	}
	return t
}

// translated returns what a namespace's conntrack table turns a request into, or the request itself.
func (b *builder) translated(stack uint32, t tuple) tuple {
	if table := b.stacks[stack].translations(); table != nil {
		if after, ok := table.forward[protoTuple{t, b.flow.Proto}]; ok {
			return after
		}
	}
	return t
}

func (b *builder) findRewrites() {
	f, first, last := &b.flow, &b.request[0], &b.request[len(b.request)-1]
	origin := b.origin()
	f.Origin.Src, f.Origin.Dst = b.endpoints(origin)
	b.addRewrites(origin, first.tuple, first.host, first.host, 0, true)
	for i := 1; i < len(b.request); i++ {
		from, to := &b.request[i-1], &b.request[i]
		if from.tuple != to.tuple {
			b.placeRewrites(from, to, i)
		}
		if from.Key != to.Key && !(from.Known | to.Known).Has(packet.StandInSeq) {
			f.Rewrites = append(f.Rewrites, Rewrite{
				Field: Seq, FromSeq: from.Key, ToSeq: to.Key, After: b.Hosts[from.host], Before: b.Hosts[to.host], Hop: i,
			})
		}
	}
	if last.dir != packet.Out {
		b.addRewrites(last.tuple, b.leaving(len(b.request)-1), last.host, last.host, len(b.request), true)
	}
}

// origin is the request as its socket sent it: a connection that starts on a node is rewritten before any capture.
func (b *builder) origin() tuple {
	first := &b.request[0]
	if table := b.stacks[first.stack].translations(); table != nil {
		before, ok := table.backward[protoTuple{first.tuple, b.flow.Proto}]
		if ok && !slices.ContainsFunc(b.request, func(st pendingHop) bool { return st.tuple == before }) {
			return before
		}
	}
	return first.tuple
}

// leaving is the request as conntrack says it leaves the host of a hop, whichever of that visit's tuples it came with.
func (b *builder) leaving(index int) tuple {
	st := &b.request[index]
	for i := index; i >= 0 && b.request[i].stack == st.stack; i-- {
		if after := b.translated(st.stack, b.request[i].tuple); after != b.request[i].tuple {
			return after
		}
	}
	return st.tuple
}

// placeRewrites lets conntrack say on which of two hosts a change between their captures happened.
func (b *builder) placeRewrites(from, to *pendingHop, hop int) {
	current := from.tuple
	if from.stack != to.stack {
		left := b.leaving(hop - 1)
		if from.dir != packet.Out && (left == to.tuple || b.translated(to.stack, left) == to.tuple) {
			b.addRewrites(current, left, from.host, from.host, hop, true)
			current = left
		}
		if current != to.tuple && b.translated(to.stack, current) == to.tuple {
			b.addRewrites(current, to.tuple, to.host, to.host, hop, true)
			return
		}
	}
	b.addRewrites(current, to.tuple, from.host, to.host, hop, false)
}

func (b *builder) addRewrites(from, to tuple, after, before uint32, hop int, fromConntrack bool) {
	if from == to {
		return
	}
	oldSrc, oldDst := b.endpoints(from)
	newSrc, newDst := b.endpoints(to)
	for _, r := range [...]Rewrite{{Field: Dst, From: oldDst, To: newDst}, {Field: Src, From: oldSrc, To: newSrc}} {
		if b.differ(r.From, r.To, after == before) {
			r.After, r.Before, r.Hop, r.FromConntrack = b.Hosts[after], b.Hosts[before], hop, fromConntrack
			b.flow.Rewrites = append(b.flow.Rewrites, r)
		}
	}
}

func (b *builder) endpoints(t tuple) (src, dst capture.Endpoint) {
	if b.flow.Proto == ICMPEcho {
		t.srcPort, t.dstPort = 0, 0
	}
	return t.source(), t.destination()
}

// differ reports whether two endpoints are known to differ. Two hosts may print one address as a name and a number, or
// as a short name and a long one, and text may give a port only by a name that has no known number.
func (b *builder) differ(old, changed capture.Endpoint, oneHost bool) bool {
	portsDiffer := old.Port != changed.Port && old.Port != 0 && changed.Port != 0
	if old.Addr == changed.Addr {
		return portsDiffer
	}
	oldName, newName := old.Addr.Name(), changed.Addr.Name()
	if oneHost || oldName == "" && newName == "" {
		return true
	}
	if oldName == "" || newName == "" {
		b.namesDiffer = true
		return false
	}
	return !strings.HasPrefix(oldName, newName+".") && !strings.HasPrefix(newName, oldName+".")
}
