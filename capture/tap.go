package capture

import (
	"encoding/binary"
	"slices"
	"sync"
	"sync/atomic"

	"synpath/capture/packet"
)

// Tap is one interface of one host, or all those that a capture does not tell apart.
type Tap struct {
	ID        uint32 // indexes Sightings.Taps; differs from run to run
	Host      *Host
	Namespace *Namespace // nil for the host's own
	Iface     string
	Sources   []*Source // that saw packets on it

	kinds atomic.Uint32 // a bit for each Kind that was sighted

	mu     sync.Mutex
	points map[pointKey]uint32
	places map[pointKey]uint32
	logs   []*KernelLog
	logIDs map[KernelLog]uint32
}

// Saw reports whether the tap has a sighting of the kind. Every ICMP error counts as one about TCP.
func (t *Tap) Saw(kind Kind) bool { return t.kinds.Load()&(1<<kind) != 0 }

// SawOnly reports whether all the tap's sightings are of these two kinds.
func (t *Tap) SawOnly(a, b Kind) bool { return t.kinds.Load()&^(1<<a|1<<b) == 0 }

// pointKey is a Point on a known tap, packed into words that compare quickly.
type pointKey struct {
	srcMACAndDir, dstMACAndVLAN uint64
	tunnelEnds, tunnelDetails   uint64
	log                         uint32 // 1 + its index in Tap.logs
}

func macWord(mac *packet.MAC) uint64 {
	return uint64(binary.LittleEndian.Uint32(mac[:4])) | uint64(binary.LittleEndian.Uint16(mac[4:]))<<32
}

func (t Tunnel) words() (ends, details uint64) {
	details = uint64(t.VNI)<<32 | uint64(t.Port)<<16 | uint64(t.Kind)<<1
	if t.BadChecksum {
		details |= 1
	}
	return uint64(t.Src)<<32 | uint64(t.Dst), details
}

func (t *Tap) addSource(source *Source) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !slices.Contains(t.Sources, source) {
		t.Sources = append(t.Sources, source)
	}
}

func (t *Tap) logID(log *KernelLog) uint32 {
	t.mu.Lock()
	defer t.mu.Unlock()
	id, ok := t.logIDs[*log]
	if !ok {
		if t.logIDs == nil {
			t.logIDs = map[KernelLog]uint32{}
		}
		kept := *log
		t.logs = append(t.logs, &kept)
		id = uint32(len(t.logs))
		t.logIDs[kept] = id
	}
	return id
}

// point returns the number of a point on this tap, and has add give one to a new point.
func (t *Tap) point(key pointKey, link *packet.Link, tunnel Tunnel, add func(*PlacedPoint) uint32) uint32 {
	t.mu.Lock()
	defer t.mu.Unlock()
	if id, ok := t.points[key]; ok {
		return id
	}
	point := &PlacedPoint{Tap: t, Point: Point{
		Host: t.Host, Namespace: t.Namespace, Iface: t.Iface, Dir: link.Dir, VLAN: link.VLAN,
		Tunnel: tunnel, SrcMAC: link.SrcMAC, DstMAC: link.DstMAC,
	}}
	if key.log != 0 {
		point.Log = t.logs[key.log-1]
	}
	if point.Dir == packet.NoDirection {
		point.Dir = t.directionByMAC(point.SrcMAC, point.DstMAC)
	}
	id := add(point)
	tunnel.BadChecksum = false
	place := pointKey{srcMACAndDir: uint64(point.Dir), dstMACAndVLAN: uint64(link.VLAN), log: key.log}
	place.tunnelEnds, place.tunnelDetails = tunnel.words()
	if _, ok := t.places[place]; !ok {
		t.places[place] = id
	}
	point.Place, t.points[key] = t.places[place], id
	return id
}

// directionByMAC gives an Ethernet frame the direction that its capture lacks, where the host's state allows.
func (t *Tap) directionByMAC(src, dst packet.MAC) packet.Direction {
	switch {
	case src == dst || src == (packet.MAC{}):
	case t.hasMAC(src):
		return packet.Out
	case t.hasMAC(dst):
		return packet.In
	}
	return packet.NoDirection
}

func (t *Tap) hasMAC(mac packet.MAC) bool {
	state := t.Host.stateOf(t.Namespace)
	if state == nil || mac == (packet.MAC{}) {
		return false
	}
	for i := range state.Links {
		if state.Links[i].MAC == mac {
			return true
		}
	}
	return false
}
