package firewall

import (
	"cmp"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"
)

// nftRuleText turns a rule's JSON back into nft's syntax. It leaves out the counter's numbers.
func nftRuleText(source string) string {
	if tooDeep(source) {
		return "(a rule that is nested too deeply to read)"
	}
	rule := gjson.Parse(source)
	var parts []string
	for _, statement := range rule.Get("expr").Array() {
		parts = append(parts, statementText(statement))
	}
	return joinWords(append(parts, withLabel("comment", quoted(rule.Get("comment"))))...)
}

// joinWords joins the parts that are not empty.
func joinWords(parts ...string) string {
	var text strings.Builder
	for _, part := range parts {
		if part != "" && text.Len() > 0 {
			text.WriteByte(' ')
		}
		text.WriteString(part)
	}
	return text.String()
}

func withLabel(label, text string) string {
	if text == "" {
		return ""
	}
	return label + " " + text
}

func quoted(text gjson.Result) string {
	if !text.Exists() {
		return ""
	}
	return strconv.Quote(text.String())
}

func wordIf(condition gjson.Result, word string) string {
	if condition.Bool() {
		return word
	}
	return ""
}

func statementText(statement gjson.Result) string {
	kind, body := soleMember(statement)
	get := func(key string) string { return body.Get(key).String() }
	over := wordIf(body.Get("inv"), "over")
	switch {
	case kind == "":
		return strings.Join(strings.Fields(statement.String()), " ")
	case body.Type == gjson.Null:
		return kind
	case body.Type == gjson.String:
		return joinWords(kind, "name", quoted(body))
	}
	switch kind {
	case "match":
		return matchText(body)
	case "counter":
		return kind
	case "jump", "goto":
		return joinWords(kind, get("target"))
	case "vmap":
		return mapText(kind, body)
	case "mangle":
		key := exprText(body.Get("key"), plainStyle)
		return joinWords(key, "set", exprText(body.Get("value"), styleOf(key)))
	case "reject":
		return joinWords(kind, withLabel("with", joinWords(get("type"), get("expr"))))
	case "dnat", "snat", "masquerade", "redirect", "tproxy":
		return natText(kind, body)
	case "log":
		return joinWords(kind, withLabel("prefix", quoted(body.Get("prefix"))), withLabel("group", get("group")),
			withLabel("level", get("level")))
	case "limit":
		return joinWords("limit rate", over, joinWords(get("rate"), get("rate_unit"))+"/"+get("per"), burstText(body))
	case "quota", "ct count":
		return joinWords(kind, over, get("val"), get("val_unit"))
	case "queue":
		return joinWords(kind, withLabel("flags", strings.Join(words(body.Get("flags")), ",")),
			withLabel("to", exprText(body.Get("num"), plainStyle)))
	case "set":
		return joinWords(get("op"), get("set"), "{", exprText(body.Get("elem"), plainStyle), statementsText(body.Get("stmt")),
			"}")
	case "meter":
		return joinWords(kind, get("name"), "{", exprText(body.Get("key"), plainStyle), statementsText(body.Get("stmt")), "}")
	case "xt":
		return joinWords(kind, get("type"), quoted(body.Get("name")))
	}
	return joinWords(kind, body.Raw)
}

func burstText(limit gjson.Result) string {
	const usualBurst = 5
	burst, unit := limit.Get("burst"), limit.Get("burst_unit").Str
	if burst.Uint() == 0 || (unit == "" && burst.Uint() == usualBurst) {
		return ""
	}
	return joinWords("burst", burst.String(), cmp.Or(unit, "packets"))
}

func statementsText(list gjson.Result) string {
	var parts []string
	for _, statement := range list.Array() {
		parts = append(parts, statementText(statement))
	}
	return joinWords(parts...)
}

func matchText(body gjson.Result) string {
	left, op := exprText(body.Get("left"), plainStyle), body.Get("op").Str
	form, _ := soleMember(body.Get("left"))
	style, right := styleOf(left), body.Get("right")
	needsOp := strings.ContainsAny(form, "&|^<>") || form == "numgen" || strings.HasSuffix(form, "hash")
	if op == "in" || (op == "==" && !needsOp && (style != flagStyle || right.Get("set").Exists())) {
		op = ""
	}
	text := exprText(right, style)
	if right.IsArray() && (op == "" || op == "!") {
		text = strings.Join(words(right), ",")
	}
	return joinWords(left, op, text)
}

func mapText(keyword string, body gjson.Result) string {
	key := exprText(body.Get("key"), plainStyle)
	return joinWords(key, keyword, exprText(body.Get("data"), styleOf(key)))
}

func natText(kind string, body gjson.Result) string {
	to := exprText(body.Get("addr"), plainStyle)
	if port := exprText(body.Get("port"), plainStyle); port != "" {
		if strings.Contains(body.Get("addr").Str, ":") {
			to = "[" + to + "]"
		}
		to += ":" + port
	}
	flags := strings.Join(words(body.Get("flags")), ",")
	if flags == "netmap" {
		return joinWords(kind, body.Get("family").Str, "prefix to", to)
	}
	return joinWords(kind, body.Get("family").Str, withLabel("to", to), flags)
}

// style is how nft writes the constants that go with an expression.
type style uint8

const (
	plainStyle style = iota
	markStyle
	nameStyle
	flagStyle
)

func styleOf(left string) style {
	switch {
	case strings.Contains(left, " . ") && !strings.HasPrefix(left, "fib"):
		return plainStyle
	case strings.HasPrefix(left, "meta mark") || strings.HasPrefix(left, "ct mark"):
		return markStyle
	case strings.HasSuffix(left, "name") || strings.HasSuffix(left, "iif") || strings.HasSuffix(left, "oif"):
		return nameStyle
	case strings.HasPrefix(left, "tcp flags") || strings.HasPrefix(left, "ct stat"):
		return flagStyle
	}
	return plainStyle
}

func listText(list gjson.Result, separator string, s style) string {
	var parts []string
	for _, item := range list.Array() {
		parts = append(parts, exprText(item, s))
	}
	return strings.Join(parts, separator)
}

func exprText(expr gjson.Result, s style) string {
	kind, body := soleMember(expr)
	get := func(key string) string { return body.Get(key).String() }
	switch kind {
	case "":
		return constantText(expr, s)
	case "payload":
		if body.Get("base").Exists() {
			return "@" + get("base") + "," + get("offset") + "," + get("len")
		}
		return joinWords(get("protocol"), get("field"))
	case "meta":
		if key := get("key"); key == "iif" || key == "oif" || key == "iifname" || key == "oifname" {
			return key
		}
		return joinWords(kind, get("key"))
	case "ct", "rt", "socket", "osf":
		return joinWords(kind, get("dir"), get("family"), get("key"))
	case "fib":
		return joinWords(kind, strings.Join(words(body.Get("flags")), " . "), get("result"))
	case "exthdr", "tcp option", "ip option":
		return joinWords(kind, get("name"), get("field"))
	case "numgen", "jhash", "symhash":
		offset := withLabel("offset", strings.TrimLeft(get("offset"), "0"))
		return joinWords(kind, get("mode"), exprText(body.Get("expr"), plainStyle), "mod", get("mod"),
			withLabel("seed", get("seed")), offset)
	case "prefix":
		return get("addr") + "/" + get("len")
	case "range":
		return listText(body, "-", s)
	case "concat":
		return listText(body, " . ", s)
	case "elem":
		return exprText(body.Get("val"), s)
	case "map":
		return mapText(kind, body)
	case "set":
		return setText(body, s)
	case "&", "|", "^", "<<", ">>":
		return bitOpText(kind, body.Array(), s)
	}
	return statementText(expr)
}

func bitOpText(op string, args []gjson.Result, s style) string {
	var parts []string
	for i, arg := range args {
		text := exprText(arg, s)
		if inner, _ := soleMember(arg); arg.IsArray() || (inner != op && (inner == "|" || inner == "^")) {
			text = "(" + text + ")"
		}
		if parts = append(parts, text); i == 0 && len(op) == 1 {
			s = max(s, styleOf(text))
		} else if len(op) > 1 {
			s = plainStyle
		}
	}
	return strings.Join(parts, " "+op+" ")
}

// setText shortens a set that would fill the screen.
func setText(list gjson.Result, s style) string {
	const mostElements = 24
	var parts []string
	items := list.Array()
	for _, item := range items[:min(len(items), mostElements)] {
		if pair := item.Array(); item.IsArray() && len(pair) == 2 {
			parts = append(parts, exprText(pair[0], s)+" : "+exprText(pair[1], plainStyle))
		} else {
			parts = append(parts, exprText(item, s))
		}
	}
	if len(items) > mostElements {
		parts = append(parts, "... "+strconv.Itoa(len(items)-mostElements)+" more")
	}
	return "{ " + strings.Join(parts, ", ") + " }"
}

func constantText(expr gjson.Result, s style) string {
	switch {
	case expr.IsArray():
		return listText(expr, " | ", s)
	case expr.Type == gjson.True:
		return "exists"
	case expr.Type == gjson.False:
		return "missing"
	case expr.Type == gjson.Number && s == markStyle:
		return "0x" + strconv.FormatUint(expr.Uint(), 16)
	case expr.Type == gjson.String && s == nameStyle && !strings.HasPrefix(expr.Str, "@") && expr.Str != "0":
		return `"` + expr.Str + `"`
	}
	return expr.String()
}
