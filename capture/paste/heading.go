package paste

import (
	"regexp"
	"strings"
	"sync"
)

var (
	heading = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`(?i)^(?:(?:and|tcpdump|capture|output) )?(?:on|from) (?:the |host |node )?([\w.-]+)(?: node| host)?(?: \([^)]*\))?:$`)
	})
	// noHost is what else stands in such a heading: an interface, or an occasion.
	noHost = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`(?i)^(?:(?:eth|en[opsx]?|br|virbr|vnet|cni|docker|tunl?|tap|bond|wg|wlan|flannel\.)\d.*|(?:veth|cali|lxc|vxlan).*|` +
			`any|lo|interface|bridge|success|failure|error|retry|timeout|boot|reboot|start|startup|tcpdump|\w+day)$`)
	})
)

// headingHost returns the host that a line such as "On node-1:" names, or "".
func headingHost(line string) string {
	const longest = 80
	if len(line) > longest || !strings.Contains(line, ":") {
		return ""
	}
	line = strings.Trim(strings.NewReplacer("*", "", "`", "").Replace(unquoted(line)), "# \t")
	if match := heading().FindStringSubmatch(line); match != nil && isHostName(match[1]) && !noHost().MatchString(match[1]) {
		return match[1]
	}
	return ""
}
