package firewall

import (
	"strings"

	"github.com/tidwall/gjson"
)

// nftSet compiles "@name", an anonymous set, or a single concatenation. For a map, data holds the types of its values.
func (t *table) nftSet(expr gjson.Result, key []operand, data []datatype) *set {
	if name, isNamed := strings.CutPrefix(expr.Str, "@"); isNamed {
		named := t.sets[name]
		if named == nil || tooDeep(named.source) {
			return &set{changing: true}
		}
		named.once.Do(func() {
			named.set = t.nftElements(gjson.Get(named.source, "elem"), key, data)
			named.set.changing = t.changingSets()[name]
		})
		return named.set
	}
	if form, body := soleMember(expr); form == "set" {
		return t.nftElements(body, key, data)
	}
	return t.nftElements(expr, key, data)
}

func (t *table) nftElements(list gjson.Result, key []operand, data []datatype) *set {
	kinds := make([]datatype, len(key))
	for i, o := range key {
		kinds[i] = o.kind
	}
	s := &set{}
	for _, item := range list.Array() {
		var e element
		if pair := item.Array(); item.IsArray() && len(pair) == 2 && (data != nil || pair[1].IsObject()) {
			item = pair[0]
			if e.verdict = t.nftVerdict(soleMember(pair[1])); e.verdict == nil {
				e.data, _ = nftConstants(pair[1], data)
			}
		}
		if form, body := soleMember(item); form == "elem" {
			item, e.comment = body.Get("val"), body.Get("comment").Str
		}
		if item.Str == "*" {
			s.fallback = &e
			continue
		}
		keys, ok := nftConstants(item, kinds)
		e.keys, e.unsure = keys, !ok
		s.add(e)
	}
	return s
}

// nftConstants reads a value, or the parts of a concatenation.
func nftConstants(expr gjson.Result, kinds []datatype) (ranges []valueRange, ok bool) {
	parts := []gjson.Result{expr}
	if form, body := soleMember(expr); form == "concat" {
		parts = body.Array()
	}
	ranges, ok = make([]valueRange, len(parts)), true
	for i, part := range parts {
		kind := opaqueType
		if i < len(kinds) {
			kind = kinds[i]
		}
		var parsed bool
		ranges[i], parsed = nftConstant(part, kind)
		ok = ok && parsed
	}
	return ranges, ok
}

// lookup is a statement that takes its argument from a map, and does nothing if the map lacks the packet's key.
type lookup struct {
	key    []field
	domain *valueRange
	total  bool // the map has every key of the domain
	set    *set
	// act returns the statement for an element, or for nil, which stands for one that the dump does not show.
	act func(*element) instruction
}

func (t *table) nftLookup(body gjson.Result, data []datatype, act func(*element) instruction) instruction {
	fields, key := nftOperands(body.Get("key"))
	l := &lookup{key: fields, set: t.nftSet(body.Get("data"), key, data), act: act}
	if len(key) == 1 && key[0].domain != nil {
		l.domain, l.total = key[0].domain, l.set.covers(*key[0].domain)
	}
	return l
}

// run takes each branch that the map allows through the rest of the rule.
func (l *lookup) run(p *chainRun, br *branch) bool {
	key, present := readAll(l.key, p.walker, &br.packetState)
	if !present {
		return nextRule.run(p, br)
	}
	hits, found := l.set.find(key)
	if l.set.changing {
		hits, found = append(hits, nil), maybe
	}
	if found != yes && (!l.total || l.set.changing) {
		nextRule.run(p, br)
	}
	p.forked = p.forked || found == maybe || len(hits) > 1
	p.work += matchCost * len(hits)
	rule, rest := p.rule, p.rest
	for _, e := range hits {
		if e != nil && l.domain != nil && len(e.keys) == 1 && !e.keys[0].overlaps(*l.domain) {
			continue
		}
		if p.rule = rule; e != nil && e.comment != "" {
			commented := *rule
			commented.comment, p.rule = e.comment, &commented
		}
		if fork := *br; p.work <= maxWork && l.act(e).run(p, &fork) {
			p.runInstructions(rest, &fork)
		}
	}
	p.rule = rule
	return false
}

func (s valueRange) overlaps(other valueRange) bool {
	return s.first.compare(other.last) <= 0 && other.first.compare(s.last) <= 0
}
