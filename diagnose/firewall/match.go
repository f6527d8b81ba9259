package firewall

// field reads one thing of a packet.
type field func(w *walker, s *state) reading

// test is a match of either tool.
type test func(w *walker, s *state) truth

func always(t truth) test { return func(*walker, *state) truth { return t } }

func constant(r reading) field { return func(*walker, *state) reading { return r } }

func masked(f field, mask value) field {
	return func(w *walker, s *state) reading { return f(w, s).and(reading{value: mask}) }
}

// within tests whether a field is in any of the spans or, if negated, in none.
func within(f field, negated bool, spans ...span) test {
	return func(w *walker, s *state) truth {
		r := f(w, s)
		if r.absent {
			return no
		}
		t := no
		for i := range spans {
			t = max(t, spans[i].contains(r))
		}
		if negated {
			return t.not()
		}
		return t
	}
}

// anyBit tests whether a field has any bit of a mask or, if negated, none.
func anyBit(f field, negated bool, mask uint64) test {
	return within(masked(f, value{lo: mask}), !negated, span{})
}

// undecidable is a test of a field against something that is not understood.
func undecidable(fields ...field) test {
	return func(w *walker, s *state) truth {
		_, present := readAll(fields, w, s)
		return min(maybe, truthOf(present))
	}
}

func inSet(fields []field, negated bool, members *set) test {
	return func(w *walker, s *state) truth {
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

func readAll(fields []field, w *walker, s *state) (key []reading, present bool) {
	key = make([]reading, len(fields))
	for i, f := range fields {
		if key[i] = f(w, s); key[i].absent {
			return nil, false
		}
	}
	return key, true
}

func (t test) negatedIf(negated bool) test {
	if !negated {
		return t
	}
	return func(w *walker, s *state) truth { return t(w, s).not() }
}

func either(a, b test) test {
	return func(w *walker, s *state) truth { return max(a(w, s), b(w, s)) }
}

// when limits a field to the packets that have its header.
func when(has test, f field) field {
	return func(w *walker, s *state) reading {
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
