package firewall

// field reads one thing of a packet.
type field func(w *walker, s *packetState) fieldValue

// matcher is a match of either tool.
type matcher func(w *walker, s *packetState) truth

func always(t truth) matcher { return func(*walker, *packetState) truth { return t } }

func constant(r fieldValue) field { return func(*walker, *packetState) fieldValue { return r } }

func masked(f field, mask value) field {
	return func(w *walker, s *packetState) fieldValue { return f(w, s).and(fieldValue{value: mask}) }
}

// within tests whether a field is in any of the spans or, if negated, in none.
func within(f field, negated bool, ranges ...valueRange) matcher {
	return func(w *walker, s *packetState) truth {
		r := f(w, s)
		if r.absent {
			return no
		}
		t := no
		for i := range ranges {
			t = max(t, ranges[i].contains(r))
		}
		if negated {
			return t.not()
		}
		return t
	}
}

// anyBit tests whether a field has any bit of a mask or, if negated, none.
func anyBit(f field, negated bool, mask uint64) matcher {
	return within(masked(f, value{lo: mask}), !negated, valueRange{})
}

// undecidable is a test of a field against something that is not understood.
func undecidable(fields ...field) matcher {
	return func(w *walker, s *packetState) truth {
		_, present := readAll(fields, w, s)
		return min(maybe, truthOf(present))
	}
}

func inSet(fields []field, negated bool, members *set) matcher {
	return func(w *walker, s *packetState) truth {
		key, present := readAll(fields, w, s)
		switch {
		case !present:
			return no
		case negated:
			return members.contains(key).not()
		}
		return members.contains(key)
	}
}

func readAll(fields []field, w *walker, s *packetState) (key []fieldValue, present bool) {
	key = make([]fieldValue, len(fields))
	for i, f := range fields {
		if key[i] = f(w, s); key[i].absent {
			return nil, false
		}
	}
	return key, true
}

func (t matcher) negatedIf(negated bool) matcher {
	if !negated {
		return t
	}
	return func(w *walker, s *packetState) truth { return t(w, s).not() }
}

func either(a, b matcher) matcher {
	return func(w *walker, s *packetState) truth { return max(a(w, s), b(w, s)) }
}

// when limits a field to the packets that have its header.
func when(has matcher, f field) field {
	return func(w *walker, s *packetState) fieldValue {
		switch has(w, s) {
		case yes:
			return f(w, s)
		case maybe:
			return unknown
		default:
			return absent
		}
	}
}
