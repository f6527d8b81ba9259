package firewall

import (
	"net/netip"
	"slices"
)

// longChain is the number of rules from which a chain gets an index. Below it, trying each rule is as quick.
const longChain = 16

// indexKey is a condition that every packet which matches a rule must meet. The zero key is no condition.
type indexKey struct {
	src, dst netip.Prefix
	dstPort  uint16
}

// narrowest keeps the one condition that is likely to rule out most packets.
func (k indexKey) narrowest() indexKey {
	switch {
	case k.dst.IsSingleIP():
		return indexKey{dst: k.dst}
	case k.src.IsValid() && k.src.Bits() > max(k.dst.Bits(), 0):
		return indexKey{src: k.src.Masked()}
	case k.dstPort != 0:
		return indexKey{dstPort: k.dstPort}
	}
	return indexKey{dst: k.dst.Masked()}
}

// chainIndex lets a walk pass over most rules of a long chain, such as a blocklist or kube-proxy's Services.
type chainIndex struct {
	positions        map[indexKey][]int
	srcBits, dstBits []int // the prefix lengths that the keys have
	hasPorts         bool
}

func (c *chain) buildIndex() {
	if len(c.rules) < longChain {
		return
	}
	index := &chainIndex{positions: map[indexKey][]int{}}
	for i, r := range c.rules {
		key := r.key.narrowest()
		index.positions[key] = append(index.positions[key], i)
		switch {
		case key.src.IsValid() && !slices.Contains(index.srcBits, key.src.Bits()):
			index.srcBits = append(index.srcBits, key.src.Bits())
		case key.dst.IsValid() && !slices.Contains(index.dstBits, key.dst.Bits()):
			index.dstBits = append(index.dstBits, key.dst.Bits())
		case key.dstPort != 0:
			index.hasPorts = true
		}
	}
	c.index = index
}

// nextCandidate returns the first rule, from a position on, that may match any of the branches.
func (c *chain) nextCandidate(from int, branches []branch) int {
	if c.index == nil {
		return from
	}
	next := len(c.rules)
	try := func(key indexKey) {
		positions := c.index.positions[key]
		if i, _ := slices.BinarySearch(positions, from); i < len(positions) {
			next = min(next, positions[i])
		}
	}
	try(indexKey{})
	for i := 0; i < len(branches) && next > from; i++ {
		src, dst := branches[i].src.Addr(), branches[i].dst
		unknownSrc, unknownDst := len(c.index.srcBits) > 0 && !src.IsValid(), len(c.index.dstBits) > 0 && !dst.Addr().IsValid()
		if unknownSrc || unknownDst || (c.index.hasPorts && dst.Port() == 0) {
			return from
		}
		for _, bits := range c.index.srcBits {
			prefix, _ := src.Prefix(bits) // An error gives the zero key, which was tried already.
			try(indexKey{src: prefix})
		}
		for _, bits := range c.index.dstBits {
			prefix, _ := dst.Addr().Prefix(bits)
			try(indexKey{dst: prefix})
		}
		try(indexKey{dstPort: dst.Port()})
	}
	return next
}
