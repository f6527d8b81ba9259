package paste

import (
	"regexp"
	"strings"
	"sync"

	"synpath/capture/cluster"
	"synpath/capture/host"
	"synpath/internal/phrase"
	"synpath/internal/starts"
)

// stateKind is the output of a tool that shows a host's state. People paste it where a capture is wanted.
type stateKind struct {
	pasted, wanted phrase.Word // the command that printed it, and the one whose output can be read
	file           string
	line           *regexp.Regexp
}

var stateKinds = sync.OnceValue(func() []stateKind {
	const network = `(?:default|[0-9a-f:.]+(?:/\d+)?)`
	line := regexp.MustCompile
	return []stateKind{
		{"iptables-save", "iptables-save -c", host.IPTablesFile,
			line(`^(?:\*(?:filter|nat|mangle|raw)$|:[\w-]+ (?:ACCEPT|DROP|-) \[|` +
				`(?:\[\d+:\d+\] )?-A [\w-]+ .*-[jg] |-P [A-Z]+ [AD])`)},
		{"iptables -L", "iptables-save -c", host.IPTablesFile, line(`^Chain [\w-]+ \((?:policy|\d+ references)`)},
		{"nft list ruleset", "nft -j list ruleset", host.NFTFile,
			line(`^(?:table (?:ip6?|inet|bridge|netdev|arp) [\w.-]+ \{|type \w+ hook \w+|\{"nftables":)`)},
		{"conntrack -L", "conntrack -L", host.ConntrackFile, line(` src=\S+ dst=\S+ (?:sport|type)=`)},
		{"ip route", "ip -j route show table all", host.RoutesFile,
			line(`^(?:(?:local |broadcast )?` + network +
				` (?:via \S+ )?dev [\w.@-]+(?: (?:[b-km-z]|li)|$)|\[\{"dst":"[^"]*","(?:gateway|dev)")`)},
		{"ip addr", "ip -d -j addr", host.LinksFile, line(`^(?:[\w.@-]+: <[A-Z_,-]+> mtu |\[\{"ifindex":)`)},
		{"ss -lntu", "ss -lntu", host.ListenersFile, line(`^(?:Netid +)?State +Recv-Q +Send-Q`)},
		{"ipvsadm -Ln", "ipvsadm -Ln", host.IPVSFile, line(`^IP Virtual Server version`)},
		{"kubectl get", "", cluster.File, line(`^"?apiVersion"?: `)},
	}
})

// stateKindOf returns the index of the kind that a line shows, or -1.
func stateKindOf(text string) int {
	text = unquoted(text)
	// A large log has many lines, and most need no pattern.
	if !containsAny(text, " src=", "dev ", " mtu ", "Recv-Q") &&
		!starts.WithAny(text, "*", ":", "[", "-", "{", "Chain ", "table ", "type ", "IP V", `"api`, "api") {
		return -1
	}
	for i, kind := range stateKinds() {
		if kind.line.MatchString(text) {
			return i
		}
	}
	return -1
}

// remark says what the text is and where it goes.
func (k stateKind) remark(line int) phrase.Text {
	switch {
	case k.wanted == "":
		return phrase.F("line %d starts Kubernetes objects, which are no packets. Save them as JSON in %s, "+
			"in the folder that holds the captures, and give that folder", line, phrase.Word(k.file))
	case strings.HasPrefix(string(k.wanted), string(k.pasted)):
		return phrase.F("line %d starts the output of `%s`, which is a host's state and holds no packets. Save it as HOST/%s, "+
			"beside that host's capture, and give the folder that holds HOST", line, k.pasted, phrase.Word(k.file))
	}
	return phrase.F("line %d starts the output of `%s`, which is a host's state and holds no packets. Run `%s > HOST/%s`, "+
		"put that host's capture in HOST too, and give the folder that holds HOST", line, k.pasted, k.wanted, phrase.Word(k.file))
}
