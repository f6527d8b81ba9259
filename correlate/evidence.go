package correlate

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"
	"sync"

	"synpath/capture"
	"synpath/capture/cluster"
	"synpath/capture/host"
	"synpath/capture/packet"
	"synpath/internal/slab"
)

// evidenceIndex is the evidence, with the look-ups that matching needs. Goroutines share it and do not change it.
type evidenceIndex struct {
	*capture.Evidence
	total  int         // of sightings
	points []pointInfo // by point
	taps   []tapInfo   // by Tap.ID
	errors []capture.ErrorSighting
	// commandConnected means that a traced command worked, and opened a connection.
	commandFailed, commandConnected bool
	// failedAfterReply means that a command failed although its last attempt was answered. Otherwise that attempt is the
	// reason, and a connection that it merely held open is not.
	failedAfterReply bool

	streams        *capture.StreamIndex
	resetsByEnds   resetIndex
	stacks         []stackInfo // each host's own at Host.Index, and then those of pods and containers
	owners         func() map[capture.Addr]*capture.Host
	ownMACs        func() map[*capture.Tap]packet.MAC
	neighbourWaits func() map[neighbourExchange]int64
	lowTTLs        func() map[addressPair]uint32
	stagesByName   []int // by Host.Index
	services       []netip.Prefix
}

// pointInfo is what matching needs of a point, packed so that the hot loops stay in the processor's cache.
type pointInfo struct {
	point                       *capture.Point
	host, stack, tap, place     uint32
	dir                         packet.Direction
	tunnelled, loopback         bool
	badChecksum, logged, unsent bool
	// definite means that it is one direction of one interface, which a packet passes once.
	definite bool
}

// stackInfo is what matching needs of a network namespace.
type stackInfo struct {
	translations func() *translations
	// addr is its first address outside the loopback, if that is known.
	addr capture.Addr
	// droppedSYNs has the sequence number of each SYN that the kernel reported as dropped by the firewall.
	droppedSYNs map[uint32]bool
}

func (s *evidenceIndex) addStack(state *host.State) (index uint32) {
	stack := stackInfo{translations: sync.OnceValue(func() *translations { return indexTranslations(state) })}
	for i := 0; state != nil && stack.addr == 0 && i < len(state.Links); i++ {
		if link := &state.Links[i]; !link.Loopback && len(link.Addrs) > 0 {
			stack.addr = capture.AddrOf(link.Addrs[0].Addr())
		}
	}
	if state != nil && len(state.Drops) > 0 {
		stack.droppedSYNs = map[uint32]bool{}
		for _, drop := range state.Drops {
			if drop.Reason == "NETFILTER_DROP" && drop.Flags&(packet.SYN|packet.ACK) == packet.SYN {
				stack.droppedSYNs[drop.Seq] = true
			}
		}
	}
	s.stacks = append(s.stacks, stack)
	return uint32(len(s.stacks) - 1)
}

// tapInfo is what a tap's captures could have shown.
type tapInfo struct {
	last             int64
	timed, dated     bool // dated times are those of a wall clock
	twoWay, segments bool
	oneWayFilter     bool
	complete         bool // as far as is known, no packet that passed its filter is missing
}

func indexEvidence(evidence *capture.Evidence, given capture.Ranges) *evidenceIndex {
	all := evidence.Sightings
	s := &evidenceIndex{Evidence: evidence, points: slab.Make[pointInfo](all.Points())}
	s.streams = capture.IndexStreams(all.Streams)
	s.resetsByEnds = indexResets(all.Resets)
	if evidence.Run != nil && evidence.Run.Command != nil {
		command := evidence.Run.Command
		isConnected := func(socket capture.Socket) bool { return socket.Proto == "tcp" && socket.Answered }
		s.commandFailed = command.Failed()
		s.failedAfterReply = s.commandFailed && (len(command.Sockets) == 0 || command.Sockets[len(command.Sockets)-1].Answered)
		s.commandConnected = !s.commandFailed && slices.ContainsFunc(command.Sockets, isConnected)
	}
	for _, h := range evidence.Hosts {
		s.addStack(h.State)
	}
	innerStacks := map[*capture.Namespace]uint32{}
	for _, h := range evidence.Hosts {
		for _, ns := range h.Namespaces {
			innerStacks[ns] = s.addStack(ns.State)
		}
	}
	for id := range s.points {
		p := all.Point(uint32(id))
		s.points[id] = pointInfo{
			stack: cmp.Or(innerStacks[p.Namespace], uint32(p.Host.Index)),
			point: &p.Point, host: uint32(p.Host.Index), tap: p.Tap.ID, place: p.Place, dir: p.Dir,
			badChecksum: p.Tunnel.BadChecksum, logged: p.Log != nil, loopback: p.Iface == "lo",
			tunnelled: p.Tunnel.Kind != packet.NoTunnel && p.Tunnel.Kind != packet.ERSPAN,
			definite:  p.Iface != "" && p.Dir != packet.NoDirection && p.Log == nil,
		}
	}
	for _, tap := range all.Taps {
		s.taps = append(s.taps, describeTap(tap))
	}
	for i := range all.Shards {
		s.total += all.Shards[i].Len()
	}
	for _, host := range evidence.Hosts {
		s.stagesByName = append(s.stagesByName, stageByName(host.Name))
	}
	s.services = serviceRanges(evidence, evidence.KnownRanges(given).Service)
	s.owners, s.ownMACs = sync.OnceValue(s.findOwners), sync.OnceValue(s.guessOwnMACs)
	s.neighbourWaits, s.lowTTLs = sync.OnceValue(s.timeNeighbourExchanges), sync.OnceValue(s.findLowTTLs)
	return s
}

// serviceRanges falls back on the defaults of kubeadm and k3s only if neither a flag nor the cluster gives a range.
func serviceRanges(evidence *capture.Evidence, given []netip.Prefix) []netip.Prefix {
	if known := slices.Concat(given, evidence.Cluster.Prefixes(cluster.ServiceRange)); len(known) > 0 {
		return known
	}
	return []netip.Prefix{cluster.KubeadmServices, netip.MustParsePrefix("10.43.0.0/16")}
}

func (s *evidenceIndex) isService(addr capture.Addr) bool {
	return within(s.services, capture.Endpoint{Addr: addr})
}

func describeTap(tap *capture.Tap) tapInfo {
	view := tapInfo{oneWayFilter: true, complete: true}
	for i, source := range tap.Sources {
		if i == 0 || source.Last > view.last {
			view.last = source.Last
		}
		// Segments in one direction only were answered, or the handshake would not have ended.
		hides := source.HidesReplies() || source.Segments && !source.TwoWay
		view.timed = view.timed || source.Clock != capture.NoClock
		view.dated = view.dated || source.Clock == capture.UnixClock || source.Clock == capture.DayClock
		view.twoWay = view.twoWay || !source.Excerpt && (source.TwoWay || source.Filter != "" && !hides)
		view.segments = view.segments || source.Segments
		view.complete = view.complete && !hides && source.Dropped == 0 && !strings.Contains(source.Filter, "[")
		view.oneWayFilter = view.oneWayFilter && hides && (source.Excerpt || !source.TwoWay)
	}
	return view
}

// seemsToKeepOnlySYNs reports whether a tap's filter seems to be tcp-syn, which hides resets and ICMP errors: it holds a
// SYN-ACK, but no later segment and nothing of another kind.
func (s *evidenceIndex) seemsToKeepOnlySYNs(tap *capture.Tap) bool {
	syn, synAck := capture.KindOf(capture.TCP, capture.Request), capture.KindOf(capture.TCP, capture.Answer)
	stated := slices.ContainsFunc(tap.Sources, func(source *capture.Source) bool { return keepsOnlySYNs(source.Filter) })
	return (stated || tap.Saw(synAck) && s.Run == nil) && tap.SawOnly(syn, synAck) && !s.taps[tap.ID].segments
}

func keepsOnlySYNs(filter string) bool {
	return strings.Contains(filter, "tcp-syn") && !strings.Contains(filter, "tcp-rst")
}

// findOwners maps each address that just one host's state holds, or that a host is named by.
func (s *evidenceIndex) findOwners() map[capture.Addr]*capture.Host {
	owners := map[capture.Addr]*capture.Host{}
	for _, host := range s.Hosts {
		var held []netip.Addr
		if ip, err := netip.ParseAddr(host.Name); err == nil {
			held = append(held, ip)
		}
		if host.State != nil {
			for i := range host.State.Links {
				for _, prefix := range host.State.Links[i].Addrs {
					held = append(held, prefix.Addr())
				}
			}
		}
		for _, ip := range held {
			addr := capture.AddrOf(ip)
			if other, claimed := owners[addr]; claimed && other != host {
				owners[addr] = nil
			} else {
				owners[addr] = host
			}
		}
	}
	return owners
}

// guessOwnMACs finds, for each Ethernet tap, the one MAC that all its frames are from or to. That is the host's own, or
// on a hypervisor's port the guest's, so it may order hops but never gives them a direction.
func (s *evidenceIndex) guessOwnMACs() map[*capture.Tap]packet.MAC {
	common := map[*capture.Tap][]packet.MAC{}
	for id := range s.Sightings.Points() {
		p := s.Sightings.Point(uint32(id))
		if multicast := p.DstMAC[0]&1 != 0; multicast || p.DstMAC == (packet.MAC{}) {
			continue
		}
		if macs, started := common[p.Tap]; started {
			common[p.Tap] = slices.DeleteFunc(macs, func(mac packet.MAC) bool { return mac != p.SrcMAC && mac != p.DstMAC })
		} else {
			common[p.Tap] = []packet.MAC{p.SrcMAC, p.DstMAC}
		}
	}
	own := map[*capture.Tap]packet.MAC{}
	for tap, macs := range common {
		if len(macs) == 1 {
			own[tap] = macs[0]
		}
	}
	return own
}

// tuple is a packet's addresses and ports.
type tuple struct {
	src, dst         capture.Addr
	srcPort, dstPort uint16
}

func tupleOf(s *capture.Sighting) tuple { return tuple{s.Src, s.Dst, s.SrcPort, s.DstPort} }

func (t tuple) reversed() tuple               { return tuple{t.dst, t.src, t.dstPort, t.srcPort} }
func (t tuple) source() capture.Endpoint      { return capture.Endpoint{Addr: t.src, Port: t.srcPort} }
func (t tuple) destination() capture.Endpoint { return capture.Endpoint{Addr: t.dst, Port: t.dstPort} }

func (t tuple) sharesEnd(o tuple) bool {
	return t.source() == o.source() || t.destination() == o.destination()
}

// mix adds a value to a running hash.
func mix(hash, value uint64) uint64 {
	hash = (hash ^ value) * 0x9e3779b97f4a7c15
	return hash ^ hash>>29
}
