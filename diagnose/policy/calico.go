package policy

import (
	"regexp"
	"strings"
	"sync"

	"synpath/capture/cluster"
)

// truth is a value of three-valued logic, in which "and" is the minimum and "or" the maximum.
type truth int

const (
	no truth = iota - 1
	maybe
	yes
)

func truthOf(b bool) truth {
	if b {
		return yes
	}
	return no
}

// maxCalicoTokens bounds the parser's recursion. Real selectors have a few dozen.
const maxCalicoTokens = 10_000

var calicoToken = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`"[^"]*"|'[^']*'|&&|\|\||[=!]=|[\w./-]+|\S`)
})

// calicoParser evaluates one of Calico's selector expressions as it reads it.
type calicoParser struct {
	tokens []string
	meets  func(cluster.Requirement) truth
	failed bool
}

// evaluateCalico returns maybe for an expression that it cannot read. An empty one selects everything.
func evaluateCalico(expression string, meets func(cluster.Requirement) truth) truth {
	if expression == "" {
		return yes
	}
	p := &calicoParser{tokens: calicoToken().FindAllString(expression, maxCalicoTokens), meets: meets}
	if result := p.or(); !p.failed && len(p.tokens) == 0 {
		return result
	}
	return maybe
}

func (p *calicoParser) next() (token string) {
	if len(p.tokens) == 0 {
		p.failed = true
		return ""
	}
	token, p.tokens = p.tokens[0], p.tokens[1:]
	return token
}

func (p *calicoParser) accept(token string) bool {
	return len(p.tokens) > 0 && p.tokens[0] == token && p.next() != ""
}

func (p *calicoParser) expect(token string) { p.failed = !p.accept(token) || p.failed }

func (p *calicoParser) value() string { return strings.Trim(p.next(), `"'`) }

func (p *calicoParser) or() truth {
	result := p.and()
	for p.accept("||") {
		result = max(result, p.and())
	}
	return result
}

func (p *calicoParser) and() truth {
	result := p.term()
	for p.accept("&&") {
		result = min(result, p.term())
	}
	return result
}

func (p *calicoParser) term() truth {
	if p.accept("!") {
		return -p.term()
	}
	if p.accept("(") {
		defer p.expect(")")
		return p.or()
	}
	word := p.next()
	if !p.accept("(") {
		return p.comparison(word)
	}
	defer p.expect(")")
	if word == "has" {
		return p.meets(cluster.Requirement{Key: p.next(), Operator: "Exists"})
	}
	return truthOf(word == "all") // global() selects what has no namespace, so no pod.
}

func (p *calicoParser) comparison(key string) truth {
	in := func(values ...string) truth {
		return p.meets(cluster.Requirement{Key: key, Operator: "In", Values: values})
	}
	switch operator := p.next(); operator {
	case "==":
		return in(p.value())
	case "!=":
		return -in(p.value())
	case "in":
		return in(p.set()...)
	case "not":
		p.expect("in")
		return -in(p.set()...)
	default: // contains, starts with and ends with need the label at least
		p.accept("with")
		p.next()
		return min(maybe, p.meets(cluster.Requirement{Key: key, Operator: "Exists"}))
	}
}

func (p *calicoParser) set() (values []string) {
	for p.expect("{"); !p.failed && !p.accept("}"); p.accept(",") {
		values = append(values, p.value())
	}
	return values
}
