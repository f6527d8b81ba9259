package redact

import (
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"unicode"
	"unicode/utf8"

	"synpath/capture/packet"
)

func pattern(expression string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(expression) })
}

const rememberedTexts = 1 << 16

const quoted = `"(?:[^"\\]|\\.)*"`

var (
	comments = pattern(` ?(?:(?:-m comment )?--comment (?:` + quoted + `|\\".*?\\"|'[^']*'|\S+)` +
		`|\bcomment ` + quoted + `|/\*.*?\*/)`)
	freeText = pattern(`((?:--log-prefix|--nflog-prefix|--string|--hex-string|--u32|--bytecode) )` +
		`(?:` + quoted + `|\S+)|(prefix |rule )?` + quoted)

	macAddress = pattern(`^(?i)[0-9a-f]{2}(?::[0-9a-f]{2}){5}\b`)
	ipAddress  = pattern(`^(?i)(?:\d+(?:\.\d+){3}|[0-9a-f]*:[0-9a-f]*:[0-9a-f:.]*)`)
	prefixBits = pattern(`^/(\d{1,3})\b`)
	objectName = pattern(`^([a-z][a-z0-9-]*)/([a-z][a-z0-9.-]*)\b`)
	// The chains of kube-proxy's nftables mode end in the names of a namespace, a Service and its port.
	serviceChain = pattern(`^(service|endpoint|external|firewall|affinity)-[A-Z0-9]{8}-[\w./-]*\w`)

	// rawMatch is nftables' way to name any bytes of a packet. What it is compared with may be an address, as a number.
	rawMatch = pattern(`@(?:ll|nh|th|ih),\d+,\d+`)
	rawValue = pattern(`@\w+,\d+,\d+|\b(?:0x[0-9a-fA-F]+|\d+)(?:\.\d+)*\b`)

	// A number is kept only if it is too small to be an address. A mark may also be one digit and zeros, or a mask.
	quantity = pattern(`^(?:\d{1,7}(?:\.\d+|-\d{1,7})?|(?:\d+(?:\.\d+)?(?:[nµm]?s|[mhx]|[kKMG]i?B))+|` +
		`0x0*(?:[0-9a-f]{0,4}0{0,2}|[0-9a-f]0*|f+0*))$`)
	numberedLink  = pattern(`^(?:([a-z]+)\d{0,3}|(?:en|wl|ib)(?:(?:[opsfdv]|np)\d{1,3})+)(?:\.\d{1,4})?$`)
	generatedLink = pattern(`^(veth|cali|lxc|tap|br|enx|wlx|vxlan|vlan|gke|eni|azv)[-_.0-9a-f]`)
)

var roles = []string{"client", "server", "backend", "gateway", "router", "proxy", "firewall", "hypervisor", "node", "host", "pod"}

// Text returns text with its addresses and names replaced and its comments dropped.
func (r *Redactor) Text(text string) string {
	if redacted, ok := r.texts[text]; ok {
		return redacted
	}
	redacted := r.redact(text)
	if len(r.texts) < rememberedTexts {
		r.texts[text] = redacted
	}
	return redacted
}

// Message is Text for an error or a notice that came as one string, from another program or from a saved folder. It also
// keeps common English words.
func (r *Redactor) Message(text string) string {
	r.inMessage = true
	defer func() { r.inMessage = false }()
	return r.redact(text)
}

func (r *Redactor) redact(text string) string {
	var out strings.Builder
	previous := ""
	for rest := dropRawValues(dropFreeText(text)); rest != ""; {
		token, replacement := r.next(rest, previous)
		out.WriteString(replacement)
		if rest = rest[len(token):]; token != " " {
			previous = strings.ToLower(token)
		}
	}
	return out.String()
}

// Value is Text for a value that stands alone, so that no word before it says what it is. It takes NAME/NAME for a
// namespace and an object in it, unless that is a firewall's table and chain.
func (r *Redactor) Value(value string) string {
	if match := objectName().FindStringSubmatch(value); match != nil && !slices.Contains(tables, match[1]) {
		if token, replacement := r.object(value, match[1], ""); token != "" {
			return replacement + r.Text(value[len(token):])
		}
		return r.pseudonym(Namespace, match[1]) + "/" + r.pseudonym(Other, match[2]) + r.Text(value[len(match[0]):])
	}
	return r.Text(value)
}

var tables = []string{"raw", "mangle", "nat", "filter", "security", "firewalld", "kube-proxy"}

func dropFreeText(text string) string {
	if !strings.ContainsAny(text, `"*`) && !strings.Contains(text, "--") {
		return text
	}
	return freeText().ReplaceAllStringFunc(strings.TrimSpace(comments().ReplaceAllString(text, "")), func(match string) string {
		if !strings.Contains(match, " ") || strings.HasPrefix(match, "rule ") {
			return match // a quoted name or rule
		}
		lead := freeText().FindStringSubmatch(match)
		return lead[1] + lead[2] + `"…"`
	})
}

// dropRawValues drops every number after a rule's first raw match, since a set or a map can put the values anywhere.
func dropRawValues(text string) string {
	at := rawMatch().FindStringIndex(text)
	if at == nil {
		return text
	}
	return text[:at[0]] + rawValue().ReplaceAllStringFunc(text[at[0]:], func(value string) string {
		if value[0] == '@' || strings.Contains(value, ".") {
			return value
		}
		return "…"
	})
}

// next returns the token that text starts with, and what to show for it.
func (r *Redactor) next(text, previous string) (token, replacement string) {
	for _, longName := range r.longNames[text[0]] {
		if rest, ok := strings.CutPrefix(text, longName); ok && !isAlphanumeric(firstRune(rest)) {
			return longName, r.pseudonym(Other, longName)
		}
	}
	first, size := utf8.DecodeRuneInString(text)
	if !isAlphanumeric(first) && first != ':' {
		return text[:size], text[:size]
	}
	word := wordAt(text)
	if r.kinds[strings.ToLower(word)] == "" {
		if token, replacement = r.address(text); token != "" {
			return token, replacement
		}
	}
	if first == ':' {
		return ":", ":"
	}
	if chain := serviceChain().FindStringSubmatch(text); chain != nil {
		return chain[0], chain[1] + "-" + r.pseudonym(Other, chain[0])
	}
	if token, replacement = r.object(text, word, previous); token != "" {
		return token, replacement
	}
	// "the client" is English, even where a pod is called client.
	if (previous == "the" || previous == "a") && slices.Contains(roles, word) {
		return word, word
	}
	return word, r.word(word)
}

// address reads the MAC, IP address or prefix that text starts with, if any.
func (r *Redactor) address(text string) (token, replacement string) {
	token = ipAddress().FindString(text)
	if mac := macAddress().FindString(text); mac != "" && strings.TrimRight(token, ".:") == mac {
		octets, _ := net.ParseMAC(mac)
		return mac, r.MAC(packet.MAC(octets)).String()
	}
	// A port or a sentence's end may follow, in the same characters.
	for ; token != ""; token = token[:max(strings.LastIndexAny(token, ".:"), 0)] {
		addr, err := netip.ParseAddr(token)
		if err != nil {
			continue
		}
		// What stays as it is must not be the start of a longer row of numbers, which may end in a real address.
		if addr.Is4() && isUniversal(addr) && wordAt(text) != token && strings.HasPrefix(text[len(token):], ".") {
			break
		}
		if length := prefixBits().FindStringSubmatch(text[len(token):]); length != nil {
			bits, _ := strconv.Atoi(length[1])
			if prefix := netip.PrefixFrom(addr, bits); prefix.IsValid() && prefix.Masked() == prefix {
				return token + length[0], netip.PrefixFrom(r.Addr(addr), bits).Masked().String()
			}
		}
		return token, r.Addr(addr).String()
	}
	return "", ""
}

// object reads the NAMESPACE/NAME that text starts with, if any, whether or not the cluster's names were declared.
func (r *Redactor) object(text, namespace, previous string) (token, replacement string) {
	rest, slash := strings.CutPrefix(text[len(namespace):], "/")
	common := slices.Contains(everyCluster, namespace)
	kind := Other
	if previous == string(Pod) || previous == string(Service) {
		kind = Kind(previous)
	}
	if !slash || !isAlphanumeric(firstRune(rest)) || kind == Other && !common && r.kinds[namespace] != Namespace {
		return "", ""
	}
	name := wordAt(rest)
	token = namespace + "/" + name
	if !common || r.kinds[namespace] != "" {
		namespace = r.pseudonym(Namespace, namespace)
	}
	return token, namespace + "/" + r.pseudonym(kind, name)
}

func (r *Redactor) word(word string) string {
	switch {
	case r.kinds[strings.ToLower(word)] != "":
		return r.pseudonym(Other, word)
	case r.isHarmless(word):
		return word
	case strings.HasPrefix(word, "net."): // a sysctl, which may hold an interface's name
		parts := strings.Split(word, ".")
		for i, part := range parts {
			if i < 5 && part != "" {
				parts[i] = r.word(part)
			} else if part != "" {
				parts[i] = r.pseudonym(Other, part)
			}
		}
		return strings.Join(parts, ".")
	case strings.Contains(word, "."):
		return r.Domain(word)
	case strings.Contains(word, "_") || word == strings.ToUpper(word) || strings.HasPrefix(word, "cali-"):
		return r.chain(word)
	}
	if link := generatedLink().FindStringSubmatch(word); link != nil {
		return r.pseudonym(Kind(link[1]), word)
	}
	return r.pseudonym(Other, word)
}

// isHarmless reports whether a word is certain to say nothing of the user's network.
func (r *Redactor) isHarmless(word string) bool {
	lower := strings.ToLower(word)
	if r.vocabulary[lower] || r.inMessage && r.english[lower] || quantity().MatchString(word) {
		return true
	}
	link := numberedLink().FindStringSubmatch(word)
	return link != nil && (link[1] == "" || r.vocabulary[link[1]] && r.kinds[link[1]] == "")
}

// chain keeps as much of a name such as KUBE-SVC-4N57TFCL4MD7ZTDA as is made of known words.
func (r *Redactor) chain(name string) string {
	for rest := name; rest != ""; {
		end := strings.IndexAny(rest+"_", "_-")
		if part := strings.ToLower(rest[:end]); !r.vocabulary[part] || r.kinds[part] != "" {
			return name[:len(name)-len(rest)] + r.pseudonym(Other, rest)
		}
		rest = rest[min(end+1, len(rest)):]
	}
	return name
}

// wordAt returns the word that text starts with. Dots, hyphens and underscores join its parts.
func wordAt(text string) string {
	endsWord := func(r rune) bool { return !isAlphanumeric(r) && !strings.ContainsRune("._-", r) }
	if end := strings.IndexFunc(text, endsWord); end >= 0 {
		text = text[:end]
	}
	return strings.TrimRight(text, "._-")
}

// isAlphanumeric is true of everything but the punctuation that synpath writes, so that any script makes words.
func isAlphanumeric(r rune) bool {
	if r >= utf8.RuneSelf {
		return !strings.ContainsRune("→←≈…·—–±’“”×✓✗", r)
	}
	return unicode.IsLetter(r) || unicode.IsDigit(r)
}

func firstRune(text string) rune {
	for _, r := range text {
		return r
	}
	return 0
}
