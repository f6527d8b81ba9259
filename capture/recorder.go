package capture

import (
	"math"
	"strconv"

	"synpath/capture/packet"
)

// Recorder turns one goroutine's packets into sightings and stream summaries, without allocating for each.
type Recorder struct {
	collector *Collector

	source *Source
	share  Source // this recorder's share of source's counts
	taps   map[linkKey]*Tap
	// recentTaps spare most packets the map, even where interfaces take turns.
	recentTaps [64]struct {
		linkKey
		tap *Tap
	}
	tap *Tap
	log uint32

	shards         shardWriter
	streams        streamTable
	keyless        []Sighting
	errors         []ErrorSighting
	resets         []ResetSighting
	segmentLogs    map[*Stream]*SegmentLog
	answers        map[DNSAnswer]uint32
	neighbours     map[neighbourKey]*Neighbour
	datagrams      map[datagramKey]uint8
	fastOpen       map[uint32]uint32 // from the last byte of a SYN's data to its sequence number
	questions      map[string]uint32
	question       []byte
	kept, reported int64 // records kept, and those of them that the collector knows of

	points [1 << pointCacheBits]struct {
		tap *Tap
		key pointKey
		id  uint32
	}
	addrs addrCache
}

const pointCacheBits = 12

type linkKey struct {
	index uint32
	name  string
}

// NewRecorder returns a Recorder, which must be closed.
func (c *Collector) NewRecorder() *Recorder {
	return &Recorder{
		collector: c, taps: map[linkKey]*Tap{}, neighbours: map[neighbourKey]*Neighbour{}, datagrams: map[datagramKey]uint8{},
		fastOpen: map[uint32]uint32{}, questions: map[string]uint32{}, answers: map[DNSAnswer]uint32{},
		segmentLogs: map[*Stream]*SegmentLog{},
	}
}

// Use says which source the next packets are from. The source's Host, Iface and Clock must be set.
func (r *Recorder) Use(source *Source) {
	if source != r.source {
		r.leaveSource()
		r.source, r.share = source, Source{First: math.MaxInt64, Last: math.MinInt64}
	}
}

// Break says that the next packets do not follow on from the last: they are from another file, or another part of one.
func (r *Recorder) Break() {
	r.leaveSource()
	r.streams.forget()
	clear(r.datagrams)
}

func (r *Recorder) leaveSource() {
	if source := r.source; source != nil && r.share.Packets > 0 {
		r.collector.mu.Lock()
		if source.Packets == 0 {
			source.First, source.Last = r.share.First, r.share.Last
		}
		source.First, source.Last = min(source.First, r.share.First), max(source.Last, r.share.Last)
		source.Packets += r.share.Packets
		source.TwoWay, source.Segments = source.TwoWay || r.share.TwoWay, source.Segments || r.share.Segments
		r.collector.mu.Unlock()
	}
	r.source, r.tap = nil, nil
	clear(r.taps)
	clear(r.recentTaps[:])
}

// Add records a packet, and counts it in its source.
func (r *Recorder) Add(time int64, p *packet.Packet) {
	r.share.Packets++
	r.share.First, r.share.Last = min(r.share.First, time), max(r.share.Last, time)
	if p.Kind == packet.Other {
		r.share.TwoWay = true
		return
	}
	r.tap = r.tapOf(p.IfIndex, p.IfName)
	switch p.Kind {
	case packet.TCP:
		r.addTCP(time, p)
	case packet.DNS:
		r.addDNS(time, p)
	case packet.UDP:
		r.addDatagram(time, p)
	case packet.EchoRequest, packet.EchoReply:
		r.addEcho(time, p)
	case packet.ICMPError:
		r.addError(time, p)
	case packet.Neighbour:
		r.share.TwoWay = true
		r.addNeighbour(time, p)
	}
}

// AddLogged records a packet that a kernel log line describes.
func (r *Recorder) AddLogged(time int64, p *packet.Packet, log *KernelLog) {
	r.log = r.tapOf(p.IfIndex, p.IfName).logID(log)
	r.Add(time, p)
	r.log = 0
}

// Err returns a LimitError once all recorders together hold too much. Call it now and then.
func (r *Recorder) Err() error {
	kept := r.kept + int64(len(r.neighbours)) + 3*r.streams.count // a stream takes the room of three sightings
	held := r.collector.held.Add(kept - r.reported)
	if r.reported = kept; held > r.collector.Limit {
		return &LimitError{r.collector.Limit}
	}
	return nil
}

// Close hands all that was recorded to the collector.
func (r *Recorder) Close() {
	r.leaveSource()
	c := r.collector
	c.mu.Lock()
	defer c.mu.Unlock()
	all := c.evidence.Sightings
	r.shards.flush(&all.Shards)
	all.Keyless, all.Errors = append(all.Keyless, r.keyless...), append(all.Errors, r.errors...)
	all.Streams, all.Resets = append(all.Streams, r.streams.chunks...), append(all.Resets, r.resets...)
	for _, log := range r.segmentLogs {
		all.Segments = append(all.Segments, log.Sightings)
	}
	for key, neighbour := range r.neighbours {
		addNeighbour(c.neighbours, key, *neighbour)
	}
}

func (r *Recorder) tapOf(index uint32, name []byte) *Tap {
	hash := index
	for _, letter := range name {
		hash = hash*31 + uint32(letter)
	}
	recent := &r.recentTaps[hash%uint32(len(r.recentTaps))]
	if recent.tap == nil || recent.index != index || recent.name != string(name) {
		recent.linkKey = linkKey{index, string(name)}
		recent.tap = r.findTap(recent.linkKey)
	}
	return recent.tap
}

func (r *Recorder) findTap(link linkKey) *Tap {
	if r.taps[link] == nil {
		iface := r.source.IfaceOf(&packet.Link{IfIndex: link.index, IfName: []byte(link.name)})
		r.taps[link] = r.collector.tap(r.source, iface)
		r.taps[link].addSource(r.source)
	}
	return r.taps[link]
}

// IfaceOf names the interface of one of the source's packets. Without the host's state an index reads "if3".
func (s *Source) IfaceOf(link *packet.Link) string {
	switch {
	case len(link.IfName) > 0:
		return string(link.IfName)
	case link.IfIndex == packet.LoopbackIndex:
		return "lo"
	case link.IfIndex == 0 && s.Iface == "any":
		return ""
	case link.IfIndex == 0:
		return s.Iface
	}
	if state := s.Host.stateOf(s.Namespace); state != nil {
		for i := range state.Links {
			if state.Links[i].Index == int(link.IfIndex) {
				return state.Links[i].Name
			}
		}
	}
	return "if" + strconv.FormatUint(uint64(link.IfIndex), 10)
}

func (r *Recorder) point(p *packet.Packet) uint32 {
	var (
		link          = &p.Link
		tunnel        Tunnel
		ends, details uint64
	)
	if outer := &p.Tunnel; outer.Kind != packet.NoTunnel {
		tunnel = Tunnel{outer.Kind, outer.BadChecksum, outer.DstPort, r.addrs.of(outer.Src), r.addrs.of(outer.Dst), outer.VNI}
		ends, details = tunnel.words()
		if outer.Kind == packet.ERSPAN { // the mirror's own direction and MACs say nothing of the packet
			link = &unknownLink
		}
	}
	src, dst := macWord(&link.SrcMAC)|uint64(link.Dir)<<48, macWord(&link.DstMAC)|uint64(link.VLAN)<<48
	hash := ((src*0x9e3779b97f4a7c15+dst)*0xff51afd7ed558ccd + ends + uint64(r.tap.ID)) * 0x9e3779b97f4a7c15
	cached := &r.points[hash>>(64-pointCacheBits)]
	if k := &cached.key; cached.tap != r.tap || k.srcMACAndDir != src || k.dstMACAndVLAN != dst ||
		k.tunnelEnds != ends || k.tunnelDetails != details || k.log != r.log {
		cached.tap, cached.key = r.tap, pointKey{src, dst, ends, details, r.log}
		cached.id = r.tap.point(cached.key, link, tunnel, r.collector.addPoint)
	}
	return cached.id
}

var unknownLink packet.Link
