package paste

import (
	"slices"
	"strings"
)

// arguments are the words after "tcpdump" that are still to be read.
type arguments []string

func (a *arguments) next() (word string) {
	if len(*a) > 0 {
		word, *a = (*a)[0], (*a)[1:]
	}
	return word
}

// readArguments reports false for a sentence that merely holds the word tcpdump.
func (c *command) readArguments(rest arguments) bool {
	var filter []string
	for word := rest.next(); word != ""; word = rest.next() {
		isShell := oneOf(word[0], "|>&#;") && word != "||" && word != "&&" && !continuesExpression(filter)
		switch {
		case isShell:
			c.readPipeline(append([]string{word}, rest...))
			rest = nil
		case strings.HasPrefix(word, "2>"):
		case word[0] == '-':
			c.readFlag(word, &rest)
		case len(filter) == 0 && !opensFilter(word):
			return c.iface != "" || c.file != ""
		default:
			filter = append(filter, word)
		}
	}
	if c.filter != "" && len(filter) > 0 {
		c.filter += " and "
	}
	c.filter += strings.Join(filter, " ")
	return true
}

func (c *command) readFlag(word string, rest *arguments) {
	const takeValues = "BcCEFGijmMQrsTVwWyzZ"
	switch name, value, _ := strings.Cut(word, "="); {
	case name == "--interface":
		word = "-i" + value
	case name == "--direction":
		word = "-Q" + value
	case strings.HasPrefix(word, "--"):
		return
	}
	at := strings.IndexAny(word, takeValues)
	if at < 0 {
		c.times += strings.Count(word, "t")
		return
	}
	c.times += strings.Count(word[:at], "t")
	value := word[at+1:]
	if value == "" {
		value = rest.next()
	}
	switch letter := word[at]; {
	case letter == 'i':
		c.iface = value
	case letter == 'r':
		c.file = value
	case letter == 'w':
		c.saves = true
	case letter == 'Q' && (value == "in" || value == "out"):
		c.filter = value + "bound"
	}
}

// readPipeline looks for a grep that may keep requests and drop their replies. One for an address or a port does not.
func (c *command) readPipeline(words []string) {
	inGrep := false
	for _, word := range words {
		switch {
		case strings.HasSuffix(word, "grep"):
			inGrep = true
		case word == "|" || word == ">":
			inGrep = false
		case inGrep && word[0] != '-' && strings.Trim(word, "0123456789.|") != "" && !strings.EqualFold(word, "icmp"):
			c.filtered = true
		}
	}
}

// continuesExpression reports whether a |, & or > that follows these words is the filter's own, as in tcp[13] & 2.
func continuesExpression(filter []string) bool {
	if len(filter) == 0 {
		return false
	}
	last := filter[len(filter)-1]
	return last == "len" || strings.Contains(last, "tcp-") && !strings.HasSuffix(last, ")") ||
		strings.HasSuffix(last, "]") && !strings.HasPrefix(last, "[")
}

func opensFilter(word string) bool {
	keyword := strings.TrimLeft(word, "(!")
	if end := strings.IndexAny(keyword, "[)"); end >= 0 {
		keyword = keyword[:end]
	}
	return keyword == "" || slices.Contains(filterKeywords, keyword)
}

var filterKeywords = strings.Fields("host net port portrange src dst tcp udp icmp icmp6 ip ip6 arp ether vlan " +
	"proto not esp sctp vrrp geneve vxlan mpls less greater len broadcast multicast inbound outbound")
