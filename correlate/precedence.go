package correlate

import (
	"cmp"
	"slices"
	"strings"
	"time"
	"unicode"

	"synpath/capture"
	"synpath/capture/packet"
)

// guessWeight is the weight of an order that nothing but clocks and habits suggests.
const guessWeight = 1

// LongestPath is more routers than lie between any two hosts.
const LongestPath = 40

// precedence is negative if the packet passed x before y, which is on another host, and positive if after. It is the
// larger, the surer the evidence. Each test likewise returns a negative number for x, and 0 if it cannot tell.
func (b *builder) precedence(x, y hostVisit, isReply bool) int {
	tests := requestTests[:]
	if isReply {
		tests = replyTests[:]
	}
	for i, test := range tests {
		if order := test(b, x, y); order != 0 {
			return cmp.Compare(order, 0) * (guessWeight + len(tests) - i)
		}
	}
	byAttempts, byIndex := y.entry().attempts-x.entry().attempts, cmp.Compare(x.entry().host, y.entry().host)
	guess := cmp.Or(b.byHostName(x, y), byGateway(x, y), b.byRawClocks(x, y), byAttempts, byIndex)
	return cmp.Compare(guess, 0) * guessWeight
}

var (
	requestTests = [...]func(*builder, hostVisit, hostVisit) int{
		(*builder).byProxiedSYN, (*builder).byTTL, (*builder).byEnds, (*builder).byContinuity, (*builder).byTunnel,
		(*builder).byOwnership, (*builder).byReply, (*builder).byRewrite, (*builder).byNeighbourWait, (*builder).byOwnMAC,
		(*builder).byKnownClocks,
	}
	replyTests = [...]func(*builder, hostVisit, hostVisit) int{(*builder).byTTL, (*builder).byEnds, (*builder).byRequest}
)

func (*builder) byTTL(x, y hostVisit) int {
	if !(x.entry().Known & y.entry().Known).Has(packet.HasTTL) {
		return 0
	}
	// A firewall or balancer may set the TTL anew, which shows as a rise within it, or a gap longer than any path.
	gap := int(y.entry().TTL) - int(x.entry().TTL)
	if max(gap, -gap) > LongestPath || x.exit().TTL > x.entry().TTL || y.exit().TTL > y.entry().TTL {
		return 0
	}
	return cmp.Or(gap, int(y.exit().TTL)-int(x.exit().TTL))
}

// byEnds puts first a host that the packet only leaves, and last one that takes it in and does not send it on.
func (*builder) byEnds(x, y hostVisit) int {
	stage := func(v hostVisit) int {
		entry, exit := v.entry().dir, v.exit().dir
		return preferring(entry == packet.Out && exit == packet.Out, entry.Received() && exit == packet.In)
	}
	return stage(x) - stage(y)
}

// byContinuity prefers the order in which nothing changes on the wire.
func (*builder) byContinuity(x, y hostVisit) int {
	joins := func(from, to *pendingHop) bool { return from.tuple == to.tuple && from.tunnelled == to.tunnelled }
	return preferring(joins(x.exit(), y.entry()), joins(y.exit(), x.entry()))
}

// byTunnel puts a tunnel's start before its end.
func (*builder) byTunnel(x, y hostVisit) int {
	if !x.entry().tunnelled && !x.exit().tunnelled || !y.entry().tunnelled && !y.exit().tunnelled {
		return 0
	}
	return preferring(x.exit().tunnelled, x.entry().tunnelled) - preferring(y.exit().tunnelled, y.entry().tunnelled)
}

func preferring(x, y bool) int { return int(scoreIf(y, 1) - scoreIf(x, 1)) }

// byRequest has a reply retrace its request.
func (b *builder) byRequest(x, y hostVisit) int {
	position := func(v hostVisit) int {
		return slices.IndexFunc(b.request, func(st pendingHop) bool { return st.host == v.entry().host })
	}
	return position(y) - position(x)
}

// byOwnership puts the host that holds the destination last. Holding the source says less: it may be a NAT's.
func (b *builder) byOwnership(x, y hostVisit) int {
	owners := b.owners()
	holds := func(v hostVisit, addr capture.Addr) bool {
		host := b.Hosts[v.entry().host]
		name := addr.Name()
		return owners[addr] == host || name == host.Name || strings.HasPrefix(name, host.Name+".")
	}
	if x.exit().dst == y.exit().dst {
		if order := preferring(holds(y, y.exit().dst), holds(x, x.exit().dst)); order != 0 {
			return order
		}
	}
	if x.entry().src == y.entry().src {
		return preferring(holds(x, x.entry().src), holds(y, y.entry().src))
	}
	return preferring(holds(x, x.entry().src) && !holds(y, y.entry().src), holds(y, y.entry().src) && !holds(x, x.entry().src))
}

// byReply uses the way back: a reply's TTL falls towards the client, and the client waits longest for it.
func (b *builder) byReply(x, y hostVisit) int {
	var sawX, sawY bool
	replies := b.replies()
	for i := range replies {
		atX := &replies[i]
		sawX, sawY = sawX || atX.host == x.entry().host, sawY || atX.host == y.entry().host
		if atX.host != x.entry().host || i > 0 && replies[i-1].host == atX.host && i > maxCompared {
			continue
		}
		for j := range replies {
			atY := &replies[j]
			if atY.host == y.entry().host && packetID(atY.Sighting) == packetID(atX.Sighting) && !fromDifferentServers(atX, atY) {
				return cmp.Or(b.byReplyTTL(atX, atY), b.byWait(atX, atY))
			}
		}
	}
	if repeated := x.entry().attempts > 1 && y.entry().attempts > 1; repeated && b.flow.Proto != ICMPEcho {
		return preferring(sawY, sawX) // the reply was lost between them
	}
	return 0
}

func (b *builder) byReplyTTL(atX, atY *placedSighting) int {
	if atX.Kind.Role() == capture.Error || !(atX.Known & atY.Known).Has(packet.HasTTL) {
		return 0
	}
	return int(atX.TTL) - int(atY.TTL)
}

func (b *builder) byWait(atX, atY *placedSighting) int {
	waitX, timedX := b.wait(atX)
	waitY, timedY := b.wait(atY)
	if !timedX || !timedY {
		return 0
	}
	return cmp.Compare(waitY, waitX)
}

// wait is the time from the last request that a host saw to a reply.
func (b *builder) wait(reply *placedSighting) (wait int64, known bool) {
	for i := range b.requests {
		if s := &b.requests[i]; s.host == reply.host && s.Time <= reply.Time {
			wait, known = reply.Time-s.Time, true
		}
	}
	return wait, known && b.taps[reply.tap].timed
}

// byRewrite knows which way the usual changes go: an MSS is only ever lowered, and a source made public.
func (b *builder) byRewrite(x, y hostVisit) int {
	if mssX, mssY := x.entry().MSS, y.entry().MSS; mssX != 0 && mssY != 0 && mssX != mssY {
		return cmp.Compare(mssY, mssX)
	}
	if srcX, srcY := x.entry().src.IP(), y.entry().src.IP(); srcX.IsValid() && srcY.IsValid() {
		return preferring(srcX.IsPrivate(), srcY.IsPrivate())
	}
	return 0
}

func (b *builder) byOwnMAC(x, y hostVisit) int {
	stage := func(v hostVisit) int {
		entry, exit := v.entry().point, v.exit().point
		own, guessed := b.ownMACs()[b.Sightings.Taps[v.entry().tap]]
		return preferring(guessed && entry.SrcMAC == own, guessed && exit.DstMAC == own)
	}
	return stage(x) - stage(y)
}

// byKnownClocks uses the offsets that other flows gave, once they are known, where the gap exceeds their margin.
func (b *builder) byKnownClocks(x, y hostVisit) int {
	if b.clocks == nil || packetID(x.entry().Sighting) != packetID(y.entry().Sighting) {
		return 0
	}
	offset, _, known := offsetBetween(b.clocks, x.entry().host, y.entry().host)
	if !known {
		return 0
	}
	return cmp.Compare(x.entry().Time, y.entry().Time-int64(offset))
}

// byHostName goes by what people call their captures.
func (b *builder) byHostName(x, y hostVisit) int {
	return b.stagesByName[x.entry().host] - b.stagesByName[y.entry().host]
}

// stageByName is negative for a client's name, and positive for a server's.
func stageByName(name string) int {
	words := strings.FieldsFunc(strings.ToLower(name), func(r rune) bool { return !unicode.IsLetter(r) })
	hasAny := func(wanted ...string) bool {
		return slices.ContainsFunc(words, func(word string) bool { return slices.Contains(wanted, word) })
	}
	isServer := hasAny("server", "destination", "dest", "dst", "receiver", "backend", "target")
	return preferring(hasAny("client", "source", "src", "sender"), isServer)
}

// byGateway takes a source that ends in .1 for the translated one.
func byGateway(x, y hostVisit) int {
	isGateway := func(v hostVisit) bool {
		ip := v.entry().src.IP()
		return ip.IsValid() && ip.As16()[15] == 1
	}
	return preferring(isGateway(y), isGateway(x))
}

func (b *builder) byRawClocks(x, y hostVisit) int {
	if !b.taps[x.entry().tap].timed || !b.taps[y.entry().tap].timed {
		return 0
	}
	if packetID(x.entry().Sighting) != packetID(y.entry().Sighting) {
		return 0
	}
	gap := rawGap(x.entry().pointInfo, y.entry().pointInfo, x.entry().Time-y.entry().Time)
	if gap.Abs() > time.Second { // that is the clocks' error, and says nothing of the packet
		return 0
	}
	return cmp.Compare(cmp.Or(gap, rawGap(x.exit().pointInfo, y.exit().pointInfo, x.exit().Time-y.exit().Time)), 0)
}
