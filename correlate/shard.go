package correlate

import (
	"cmp"
	"math/bits"
	"runtime"
	"slices"

	"synpath/capture"
	"synpath/internal/slab"
)

// shard is one of the evidence's shards, divided into flows.
type shard struct {
	chunks [][]capture.Sighting
	// order lists the positions of the sightings, flow by flow. ends has the end of each flow in it.
	order, ends []uint32
	// joined lists the flows that continue a flow under another key or in other legs. Each of those has a nil entry.
	joined map[uint32][]flowRef
}

// flowRef identifies a flow.
type flowRef struct{ shard, index uint32 }

// placedSighting is a sighting with its point.
type placedSighting struct {
	*capture.Sighting
	*pointInfo
	position uint32
	owner    int32 // while matching, its leg; while building a flow, its hop
}

func (sh *shard) at(position uint32) *capture.Sighting {
	return &sh.chunks[position/capture.ChunkLen][position%capture.ChunkLen]
}

// start returns where a flow begins in order.
func (sh *shard) start(flow uint32) uint32 {
	if flow == 0 {
		return 0
	}
	return sh.ends[flow-1]
}

func (sh *shard) appendSightings(into []placedSighting, points []pointInfo, flow uint32) []placedSighting {
	return sh.appendPositions(into, points, sh.order[sh.start(flow):sh.ends[flow]])
}

func (sh *shard) appendPositions(into []placedSighting, points []pointInfo, positions []uint32) []placedSighting {
	into = slices.Grow(into, len(positions))
	for _, position := range positions {
		s := sh.at(position)
		into = append(into, placedSighting{Sighting: s, pointInfo: &points[s.Point], position: position})
	}
	return into
}

// keyChains links the sightings of a shard that have the same class and key.
type keyChains struct {
	slots []keySlot
	next  []uint32 // by position; 0 ends a chain
	heads []uint32
}

type keySlot struct {
	key  uint32
	tail uint32 // 1 + a position, with the class in its top two bits
}

func (c *keyChains) build(sh *shard, count int, withUDP bool) {
	const classShift = 30
	width := bits.Len(uint(count)) // at most half of the slots fill, as most keys are seen twice or more
	if cap(c.slots) < 2<<width {
		c.slots = make([]keySlot, 2<<width) // with few keys, as in a scan, most of its pages are never touched
	} else {
		c.slots = append(c.slots[:0], make([]keySlot, 2<<width)...)
	}
	c.next = append(c.next[:0], make([]uint32, len(sh.chunks)*capture.ChunkLen)...)
	c.heads = c.heads[:0]
	for number, chunk := range sh.chunks {
		for offset := range chunk {
			key, class := chunk[offset].Key, uint32(chunk[offset].Kind.Class())
			if class == uint32(capture.UDP) && !withUDP {
				continue
			}
			position := uint32(number*capture.ChunkLen + offset)
			i := int(uint64(key) * 0xff51afd7ed558ccd >> (63 - width))
			for c.slots[i].tail != 0 && (c.slots[i].key != key || c.slots[i].tail>>classShift != class) {
				i = (i + 1) & (len(c.slots) - 1)
			}
			if tail := c.slots[i].tail; tail == 0 {
				c.heads = append(c.heads, position)
			} else {
				c.next[tail&(1<<classShift-1)-1] = position
			}
			c.slots[i] = keySlot{key, class<<classShift | (position + 1)}
		}
	}
}

func (c *keyChains) lengthFrom(position uint32) int {
	length := 1
	for ; c.next[position] != 0; length++ {
		position = c.next[position]
	}
	return length
}

// prefetch reads a shard and its points into the cache in one sweep. Matching alone would wait for them one at a time.
func (m *matcher) prefetch(sh *shard) {
	var sum uint32
	for _, chunk := range sh.chunks {
		for i := range chunk {
			sum += chunk[i].Point
		}
		for i := range chunk {
			sum += m.points[chunk[i].Point].host
		}
	}
	m.prefetched = sum
}

// findFlows divides a shard into flows.
func (m *matcher) findFlows(sh *shard) {
	count := (&capture.Shard{Chunks: sh.chunks}).Len()
	if count == 0 {
		return
	}
	m.prefetch(sh)
	m.chains.build(sh, count, m.withUDP)
	sh.order, sh.ends = m.numbers.Chunk(count), m.numbers.Chunk(len(m.chains.heads)+len(m.chains.heads)/64+1)
	for _, position := range m.chains.heads {
		m.group = m.group[:0]
		for {
			s := sh.at(position)
			if len(m.group) == cap(m.group) {
				more := max(m.chains.lengthFrom(position), len(m.group))
				m.group = append(slab.Make[placedSighting](len(m.group) + more)[:0], m.group...)
			}
			m.group = append(m.group, placedSighting{Sighting: s, pointInfo: &m.points[s.Point], position: position})
			if position = m.chains.next[position]; position == 0 {
				break
			}
		}
		sortByHostAndTime(m.group)
		m.match(sh)
	}
	// A scan can have millions of sightings with one key. Counting its flows can use the memory that matching them took.
	const hugeGroup = 1 << 20
	if cap(m.group) > hugeGroup {
		*m = matcher{evidenceIndex: m.evidenceIndex, withUDP: m.withUDP}
		runtime.GC()
	}
}

func (s *placedSighting) isBefore(o *placedSighting) bool {
	return s.host < o.host || s.host == o.host && s.Time < o.Time
}

func sortByHostAndTime(group []placedSighting) {
	if len(group) > 16 {
		slices.SortFunc(group, func(a, b placedSighting) int {
			return cmp.Or(cmp.Compare(a.host, b.host), cmp.Compare(a.Time, b.Time), cmp.Compare(a.position, b.position))
		})
		return
	}
	for i := 1; i < len(group); i++ {
		for j := i; j > 0 && group[j].isBefore(&group[j-1]); j-- {
			group[j], group[j-1] = group[j-1], group[j]
		}
	}
}
