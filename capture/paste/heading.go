package paste

import (
	"regexp"
	"strings"
	"sync"
)

const longestHeading = 80

var (
	heading = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`(?i)^(?:(?:and|tcpdump|capture|output) )?(?:on|from) (?:the |host |node )?([\w.-]+)` +
			`(?: node| host)?(?: \([^)]*\))?:$`)
	})
	looseHeading = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`(?i)^(?:.*[$#] cat |[-=>[ ]*(?:(?:tcpdump |capture )?(?:on|from|at) )?(?:the )?)` +
			`([\w.-]+?)(?:\.txt|\.log)?` +
			`(?: (?:side|node|host|tcpdump|capture|output))?(?: \([^)]*\)| \| \w+ \| rc=\d+ >>)?(?:[]:]| [-=<]+)?$`)
	})
	labelledMargin = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`^(?:\[pod/|\[)?([\w.-]+?)(?:\.txt|\.log)?(?:/[\w-]+\]|\]|:| +\|) *$`)
	})
	hostLike = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`(?i)(?:client|server|master|worker|node|host|pod|vm|gateway|router|firewall|` +
			`source|destination|sender|receiver)(?:[^a-z]|$)`)
	})
	// noHost is what else stands in such a heading: an interface, or an occasion.
	noHost = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`(?i)^(?:(?:eth|en[opsx]?|br|virbr|vnet|cni|docker|tunl?|tap|bond|wg|wlan|flannel\.)\d.*|` +
			`(?:veth|cali|lxc|vxlan).*|any|lo|in|out|before|after|request|reply|interface|bridge|` +
			`success|failure|error|retry|timeout|boot|reboot|start|startup|tcpdump|\w+day)$`)
	})
)

// headingHost returns the host that a line such as "On node-1:" names, or "".
func headingHost(line string) string {
	if len(line) > longestHeading || !strings.Contains(line, ":") {
		return ""
	}
	if name := nameIn(heading(), undecorated(line)); !isNoHost(name) {
		return name
	}
	return ""
}

// headingLabel returns the one name that a line such as "Client:" or "==> node-1.txt <==" holds. It need not be a host's.
func headingLabel(line string) string {
	if len(line) > longestHeading {
		return ""
	}
	return nameIn(looseHeading(), undecorated(line))
}

// marginLabel returns the name that pdsh, grep, docker compose or kubectl logs put before each line.
func marginLabel(margin string) string {
	if margin == "" {
		return ""
	}
	return nameIn(labelledMargin(), margin)
}

func undecorated(line string) string {
	return strings.Trim(strings.ReplaceAll(unquoted(line), "*", ""), "# \t")
}

func nameIn(pattern *regexp.Regexp, text string) string {
	if match := pattern.FindStringSubmatch(text); match != nil && isHostName(match[1]) {
		return strings.Clone(match[1])
	}
	return ""
}

func looksLikeHostName(name string) bool { return hostLike().MatchString(name) && !isNoHost(name) }

func isNoHost(name string) bool { return name != "" && noHost().MatchString(name) }
