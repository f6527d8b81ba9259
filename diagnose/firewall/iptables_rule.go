package firewall

import (
	"net/netip"
	"slices"
	"strconv"
	"strings"
)

// option is one option of an iptables rule, such as "! --dport 80".
type option struct {
	module  string // of the latest -m, or "-j" after the target
	name    string
	args    []string
	negated bool
}

type options []option

func (o option) arg(i int) string {
	if i < len(o.args) {
		return o.args[i]
	}
	return ""
}

func (opts options) find(names ...string) (option, bool) {
	for _, o := range opts {
		if slices.Contains(names, o.name) {
			return o, true
		}
	}
	return option{}, false
}

func (opts options) has(names ...string) bool {
	_, found := opts.find(names...)
	return found
}

func (opts options) value(names ...string) string {
	o, _ := opts.find(names...)
	return o.arg(0)
}

// cutWord takes a word, which may be in double quotes, off a rule.
func cutWord(text string) (word, rest string, quoted, ok bool) {
	if text[0] != '"' {
		end := strings.IndexAny(text, " \t")
		if end < 0 {
			end = len(text)
		}
		return text[:end], text[end:], false, true
	}
	escaped := false
	for i := 1; i < len(text); i++ {
		switch text[i] {
		case '\\':
			escaped = true
			i++
		case '"':
			if word = text[1:i]; escaped {
				word = strings.NewReplacer(`\\`, `\`, `\"`, `"`, `\'`, `'`).Replace(word)
			}
			return word, text[i+1:], true, true
		}
	}
	return "", "", true, false
}

func splitOptions(rule string) (opts options, ok bool) {
	opts = make(options, 0, 10)
	module, negated := "", false
	for rule = strings.TrimLeft(rule, " \t"); rule != ""; rule = strings.TrimLeft(rule, " \t") {
		var word string
		var quoted bool
		if word, rule, quoted, ok = cutWord(rule); !ok {
			return nil, false
		}
		var last *option
		if len(opts) > 0 {
			last = &opts[len(opts)-1]
		}
		isText := quoted || (last != nil && last.args == nil && takesText(last.name))
		switch {
		case !isText && word == "!":
			negated = true
		case !isText && strings.HasPrefix(word, "-"):
			opts, negated = append(opts, option{module: module, name: shortName(word), negated: negated}), false
		case last == nil:
			return nil, false
		default:
			// Old versions put the "!" after the option's name.
			last.args, last.negated, negated = append(last.args, word), last.negated || negated, false
			switch last.name {
			case "-m":
				module, last.module = word, word
			case "-j":
				module = last.name
			}
		}
	}
	return opts, true
}

func takesText(name string) bool {
	return name == "--comment" || name == "--log-prefix" || name == "--nflog-prefix" || name == "--string"
}

func shortName(name string) string {
	switch name {
	case "--source", "--src":
		return "-s"
	case "--destination", "--dst":
		return "-d"
	case "--protocol":
		return "-p"
	case "--in-interface":
		return "-i"
	case "--out-interface":
		return "-o"
	case "--match":
		return "-m"
	case "--jump":
		return "-j"
	case "--goto":
		return "-g"
	}
	return name
}

func compileIPTables(r *Rule) {
	r.counter, r.source = cutCounter(r.source)
	_, r.source, _ = cutChain(r.source)
	opts, ok := splitOptions(r.source)
	if !ok || strings.Contains(r.source, "\n") {
		r.instructions = []instruction{unreadable}
		return
	}
	r.comment = opts.value("--comment")
	r.key = opts.indexKey()
	r.instructions = make([]instruction, 0, 6)
	var targetOptions options
	for i, o := range opts {
		if t := transportMatch(o); t != nil {
			r.instructions = append(r.instructions, t)
		} else if o.module == "-j" && strings.HasPrefix(o.name, "--") {
			targetOptions = append(targetOptions, o)
		} else if t := iptablesMatch(r.chain.table, o, moduleOptions(opts, i)); t != nil {
			r.instructions = append(r.instructions, t)
		}
	}
	r.instructions = append(r.instructions, count{})
	if to, found := opts.find("-g"); found {
		r.instructions = append(r.instructions, r.chain.table.jumpTo(to.arg(0), true))
	} else {
		r.instructions = append(r.instructions, iptablesTarget(r.chain.table, opts.value("-j"), targetOptions)...)
	}
}

func (opts options) indexKey() (key indexKey) {
	for _, o := range opts {
		switch {
		case o.negated:
		case o.name == "-s":
			key.src, _ = parsePrefix(o.arg(0))
		case o.name == "-d":
			key.dst, _ = parsePrefix(o.arg(0))
		case o.name == "--dport":
			if port, err := strconv.ParseUint(o.arg(0), 10, 16); err == nil {
				key.dstPort = uint16(port)
			}
		}
	}
	return key
}

// moduleOptions returns the options that belong to the same -m as the one at an index.
func moduleOptions(opts options, at int) options {
	const mostOptions = 32
	first, end := at, at+1
	for first > 0 && at-first < mostOptions && opts[first].name != "-m" {
		first--
	}
	for end < len(opts) && end-at < mostOptions && opts[end].name != "-m" && opts[end].name != "-j" {
		end++
	}
	return opts[first:end]
}

// parsePrefix reads an address or a network.
func parsePrefix(text string) (netip.Prefix, bool) {
	if strings.Contains(text, "/") {
		p, err := netip.ParsePrefix(text)
		return p, err == nil
	}
	addr, err := netip.ParseAddr(text)
	return netip.PrefixFrom(addr, addr.BitLen()), err == nil
}
