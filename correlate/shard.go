package correlate

import (
	"cmp"
	"math/bits"
	"slices"

	"synpath/capture"
	"synpath/internal/slab"
)

// shard is one of the evidence's shards, divided into runs: the sightings of one flow each.
type shard struct {
	chunks [][]capture.Sighting
	// order lists the positions of the sightings, run by run, and ends has the end of each run in it.
	order, ends []uint32
	// joined gives the runs that continue a run under another key or in other legs. It is empty for those runs themselves.
	joined map[uint32][]runRef
}

// runRef identifies a flow.
type runRef struct{ shard, run uint32 }

// seen is a sighting with its spot.
type seen struct {
	*capture.Sighting
	*spot
	position uint32
	leg      int32 // while matching, its leg; while building a flow, its step
}

func (sh *shard) at(position uint32) *capture.Sighting {
	return &sh.chunks[position/capture.ChunkLen][position%capture.ChunkLen]
}

func (sh *shard) positions(run uint32) []uint32 {
	start := uint32(0)
	if run > 0 {
		start = sh.ends[run-1]
	}
	return sh.order[start:sh.ends[run]]
}

func (sh *shard) appendRun(into []seen, spots []spot, run uint32) []seen {
	into = slices.Grow(into, len(sh.positions(run)))
	for _, position := range sh.positions(run) {
		s := sh.at(position)
		into = append(into, seen{Sighting: s, spot: &spots[s.Point], position: position})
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
	c.slots = append(c.slots[:0], make([]keySlot, 2<<width)...)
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

// warm fetches a shard and its spots from memory all at once, and not one after each unpredictable branch that follows.
func (m *matcher) warm(sh *shard) {
	var sum uint32
	for _, chunk := range sh.chunks {
		for i := range chunk {
			sum += chunk[i].Point
		}
		for i := range chunk {
			sum += m.spots[chunk[i].Point].host
		}
	}
	m.warmed = sum
}

// divide finds the runs of a shard.
func (m *matcher) divide(sh *shard) {
	count := (&capture.Shard{Chunks: sh.chunks}).Len()
	if count == 0 {
		return
	}
	m.warm(sh)
	m.chains.build(sh, count, m.withUDP)
	sh.order, sh.ends = m.numbers.Chunk(count), m.numbers.Chunk(len(m.chains.heads)+len(m.chains.heads)/64+1)
	for _, position := range m.chains.heads {
		m.group = m.group[:0]
		for {
			s := sh.at(position)
			if len(m.group) == cap(m.group) {
				m.group = append(slab.Make[seen](len(m.group) + max(m.chains.lengthFrom(position), len(m.group)))[:0], m.group...)
			}
			m.group = append(m.group, seen{Sighting: s, spot: &m.spots[s.Point], position: position})
			if position = m.chains.next[position]; position == 0 {
				break
			}
		}
		sortByHostAndTime(m.group)
		m.match(sh)
	}
}

func sortByHostAndTime(group []seen) {
	if len(group) > 16 {
		slices.SortFunc(group, func(a, b seen) int {
			return cmp.Or(cmp.Compare(a.host, b.host), cmp.Compare(a.Time, b.Time), cmp.Compare(a.position, b.position))
		})
		return
	}
	for i := 1; i < len(group); i++ {
		for j := i; j > 0 && (group[j].host < group[j-1].host || group[j].host == group[j-1].host && group[j].Time < group[j-1].Time); j-- {
			group[j], group[j-1] = group[j-1], group[j]
		}
	}
}
