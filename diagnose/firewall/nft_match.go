package firewall

import (
	"math"
	"strings"

	"github.com/tidwall/gjson"
)

func (t *table) nftMatch(body gjson.Result) matcher {
	op, right := body.Get("op").Str, body.Get("right")
	fields, left := nftOperands(body.Get("left"))
	negated := op == "!="
	isNamedSet := strings.HasPrefix(right.Str, "@") && t.sets[right.Str[1:]] != nil
	if form, _ := soleMember(right); form == "set" || form == "concat" || isNamedSet {
		return inSet(fields, negated, t.nftSet(right, left, nil))
	}
	o := left[0]
	if right.IsBool() && o.kind != opaqueType {
		return within(o.field, right.Bool() != negated, valueRange{})
	}
	s, ok := nftConstant(right, o.kind)
	if !ok || len(left) > 1 || strings.HasPrefix(right.Str, "@") {
		return undecidable(fields...)
	}
	isFlags := o.kind == tcpFlagType || o.kind == connStateType || o.kind == connStatusType
	above := valueRange{first: s.first, last: value{hi: math.MaxUint64, lo: math.MaxUint64}}
	switch {
	case (op == "in" || op == "!") && isFlags:
		return anyBit(o.field, op == "!", s.first.lo)
	case op == "==" || op == "!=" || op == "in":
		return within(o.field, negated, s)
	case o.kind == nameType:
	case op == ">=" || op == "<":
		return within(o.field, op == "<", above)
	case op == "<=" || op == ">":
		return within(o.field, op == ">", valueRange{last: s.last})
	}
	return undecidable(fields...)
}

// nftConstant reads a value, a prefix, a range or a list of flags. It returns everything if it cannot.
func nftConstant(expr gjson.Result, kind datatype) (valueRange, bool) {
	switch form, body := soleMember(expr); {
	case kind == opaqueType:
	case form == "prefix":
		return kind.parse(body.Get("addr").Str + "/" + body.Get("len").Raw)
	case form == "range":
		first, firstOK := nftConstant(body.Get("0"), kind)
		last, lastOK := nftConstant(body.Get("1"), kind)
		if firstOK && lastOK && kind != nameType {
			return valueRange{first: first.first, last: last.last}, true
		}
	case form == "|":
		return nftConstant(body, kind)
	case expr.IsArray():
		var bits uint64
		for _, item := range expr.Array() {
			bit, ok := nftConstant(item, kind)
			if !ok {
				return anyValue, false
			}
			bits |= bit.first.lo
		}
		return point(value{lo: bits}), true
	case kind == nameType && (expr.Type == gjson.Number || expr.Str == "0"):
		// An index stands for an interface that is gone, or with 0, for none.
		if expr.Uint() == 0 {
			return valueRange{}, true
		}
	case expr.Type == gjson.Number:
		return kind.parse(expr.Raw)
	case expr.Type == gjson.String:
		return kind.parse(expr.Str)
	}
	return anyValue, false
}
