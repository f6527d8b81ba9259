package firewall

import "slices"

// set is an ipset, or an nftables set or map.
type set struct {
	elements []element
	byFirst  map[value][]int // the elements whose first key is a single value
	others   []int
	fallback *element // a map's catch-all
	// changing means that rules add to it, so that the dump does not tell what it held when the packet came.
	changing bool
}

type element struct {
	keys    []valueRange
	unsure  bool // a key could not be read, and stands as everything
	nomatch bool // an exception in an ipset of networks
	data    []valueRange
	verdict instruction
	comment string
}

func (s *set) add(e element) {
	if len(e.keys) > 0 && e.keys[0].isPoint() {
		if s.byFirst == nil {
			s.byFirst = map[value][]int{}
		}
		s.byFirst[e.keys[0].first] = append(s.byFirst[e.keys[0].first], len(s.elements))
	} else {
		s.others = append(s.others, len(s.elements))
	}
	s.elements = append(s.elements, e)
}

func (e *element) matches(key []fieldValue) truth {
	if len(e.keys) != len(key) {
		return maybe
	}
	t := yes
	if e.unsure {
		t = maybe
	}
	for i := 0; i < len(key) && t != no; i++ {
		t = min(t, e.keys[i].contains(key[i]))
	}
	return t
}

// find returns the elements that may match a key, and whether any does.
func (s *set) find(key []fieldValue) (hits []*element, found truth) {
	try := func(i int) {
		if t := s.elements[i].matches(key); t != no {
			hits, found = append(hits, &s.elements[i]), max(found, t)
		}
	}
	if key[0].unknownBits != 0 {
		for i := range s.elements {
			try(i)
		}
	} else {
		for _, i := range s.byFirst[key[0].value] {
			try(i)
		}
		for _, i := range s.others {
			try(i)
		}
	}
	if found != yes && s.fallback != nil {
		return append(hits, s.fallback), yes
	}
	return hits, found
}

func (s *set) contains(key []fieldValue) truth {
	if s.changing {
		return maybe
	}
	hits, found := s.find(key)
	if !slices.ContainsFunc(hits, func(e *element) bool { return e.nomatch }) {
		return found
	}
	narrowest := hits[0]
	for _, e := range hits {
		if e.matches(key) != yes {
			return maybe
		}
		if e.narrowerThan(narrowest) {
			narrowest = e
		}
	}
	return truthOf(!narrowest.nomatch)
}

// narrowerThan compares two elements that hold the same key, whose networks are therefore nested.
func (e *element) narrowerThan(other *element) bool {
	for i, key := range e.keys {
		if wide := other.keys[i]; key != wide {
			return key.first.compare(wide.first) >= 0 && key.last.compare(wide.last) <= 0
		}
	}
	return false
}

// covers reports whether a map's elements leave no number of a domain out.
func (s *set) covers(domain valueRange) bool {
	var count uint64
	for _, e := range s.elements {
		if len(e.keys) != 1 || e.unsure {
			return false
		}
		if first, last := max(e.keys[0].first.lo, domain.first.lo), min(e.keys[0].last.lo, domain.last.lo); first <= last {
			count += last - first + 1
		}
	}
	return count > domain.last.lo-domain.first.lo
}
