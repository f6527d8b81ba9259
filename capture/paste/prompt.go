package paste

import (
	"path"
	"slices"
	"strings"
)

// unnamedHost is the host of a prompt that is some machine's own but does not name it, as in a container: "/ #".
const unnamedHost = "?"

// splitPrompt parts a line into the host that its prompt names, if any, and the command that was typed.
func splitPrompt(line string) (host, command string, found bool) {
	const longest = 160
	line = strings.TrimPrefix(unquoted(line), "^C")
	for at, r := range line[:min(len(line), longest)] {
		if !strings.ContainsRune("$#%>❯➜»λ", r) {
			continue
		}
		prompt, typed := strings.TrimSpace(line[:at]), strings.TrimLeft(line[at+len(string(r)):], "#>")
		if typed == "" || typed[0] == ' ' || hasAnyPrefix(typed, "tcpdump", "sudo") {
			return promptHost(prompt), strings.TrimSpace(typed), len(strings.Fields(prompt)) <= 4 || strings.Contains(prompt, "@")
		}
	}
	return "", line, false
}

// promptHost reads "user@host:~", "[user@host dir]", "host:~", "host" and their kin.
func promptHost(prompt string) string {
	if strings.HasPrefix(prompt, "(") && !strings.Contains(strings.SplitN(prompt, ")", 2)[0], "@") { // (venv)
		_, prompt, _ = strings.Cut(prompt, ") ")
	}
	_, name, hasUser := strings.Cut(prompt, "@")
	if !hasUser {
		name = strings.TrimPrefix(prompt, "[")
	}
	end := strings.IndexFunc(name, func(r rune) bool { return !isHostRune(r) })
	if end < 0 {
		end = len(name)
	}
	switch name, after := name[:end], name[end:]; {
	case strings.HasPrefix(prompt, "/"), !hasUser && hasAnyPrefix(name, "bash-", "sh-", "-bash-", "-sh-"):
		return unnamedHost
	case !isHostName(name), !hasUser && (name == "root" || name == "PS" || after != "" && !oneOf(after[0], ":]") && !hasAnyPrefix(after, " ~", " /")):
		return ""
	default:
		return name
	}
}

func isHostRune(r rune) bool { return r < 0x80 && (isAlnum(byte(r)) || oneOf(byte(r), "-._")) }

func isHostName(name string) bool {
	return name != "" && isAlnum(name[0]) && !isNumber(name) && !strings.HasPrefix(name, "localhost") &&
		strings.IndexFunc(name, func(r rune) bool { return !isHostRune(r) }) < 0
}

// command is what a line typed at a prompt says of the lines below it.
type command struct {
	// host is where it ran: the prompt's host, or the one that ssh or kubectl went to. It is "" if that is not said.
	host  string
	netns string
	// captures is set for tcpdump, and shows for the programs that print logs and files.
	captures, shows bool

	iface, filter, file string
	// times counts the -t flags.
	times int
	saves bool
}

func readCommand(line string) (c command, found bool) {
	host, typed, prompted := splitPrompt(line)
	words := strings.Fields(strings.NewReplacer(`"`, " ", "'", " ", `\`, "").Replace(typed))
	start := slices.IndexFunc(words, func(word string) bool { return path.Base(word) == "tcpdump" })
	switch {
	case len(words) == 0, !prompted && start != 0 && !isWrapper(words[0]):
		return c, false
	case start < 0:
		start = len(words)
	case slices.Contains(words[:start], "install") || slices.Contains(words[:start], "add"):
		return c, false
	default:
		c.captures = c.readArguments(words[start+1:]) && (prompted || c.iface != "" || c.filter != "" || c.file != "")
	}
	c.host = host
	moved := c.readWrappers(words[:start])
	c.shows = prompted && slices.ContainsFunc(words, func(word string) bool {
		return slices.Contains([]string{"dmesg", "journalctl", "logread", "cat", "tail", "grep"}, word)
	})
	return c, c.captures || c.shows || moved && prompted
}

func isWrapper(word string) bool {
	return slices.Contains([]string{"sudo", "ssh", "kubectl", "oc", "docker", "nsenter", "ip", "timeout"}, word)
}

// readWrappers follows the programs that run a command somewhere else, and reports whether one names a host.
func (c *command) readWrappers(words []string) (moved bool) {
	for i, word := range words {
		after, name := words[i+1:], ""
		switch {
		case word == "ssh":
			name = firstOperand(after, "-b -c -D -E -e -F -I -i -J -L -l -m -O -o -p -Q -R -S -W -w")
			name = name[strings.LastIndexByte(name, '@')+1:]
		case word == "exec" && i > 0 && words[i-1] == "netns" && len(after) > 0:
			c.netns = after[0]
		case (word == "exec" || word == "debug" || word == "rsh" || word == "node-shell") && i > 0:
			name = path.Base(firstOperand(after, "-n --namespace -c --container --context --image --target --profile -u --user -e"))
		case word == "nsenter":
			if at := slices.IndexFunc(after, func(flag string) bool { return flag == "-t" || flag == "--target" }); at >= 0 && at+1 < len(after) && after[at+1] != "1" {
				c.netns = "pid " + after[at+1]
			}
		}
		if isHostName(name) {
			c.host, moved = name, true
		}
	}
	return moved
}

// firstOperand returns the first word that is neither a flag nor the value of one of those listed.
func firstOperand(words []string, flagsWithValues string) string {
	for i := 0; i < len(words) && words[i] != "--"; i++ {
		if !strings.HasPrefix(words[i], "-") {
			return words[i]
		}
		if slices.Contains(strings.Fields(flagsWithValues), words[i]) {
			i++
		}
	}
	return ""
}

// readArguments reads tcpdump's. It reports false for a sentence that merely holds the word.
func (c *command) readArguments(words []string) bool {
	const takeValues = "BcCEFGijmMQrsTVwWyzZ"
	var filter []string
	for i := 0; i < len(words); i++ {
		word := words[i]
		next := func() string {
			if i++; i < len(words) {
				return words[i]
			}
			return ""
		}
		switch name, value, hasValue := strings.Cut(word, "="); {
		case word[0] == '|' && word != "||" && !continuesExpression(filter):
			if slices.ContainsFunc(words[i:], func(w string) bool { return strings.HasSuffix(w, "grep") }) {
				filter = append(filter, words[i:]...)
			}
			i = len(words)
		case oneOf(word[0], "#;") || hasAnyPrefix(word, "2>", "&>") || oneOf(word[0], ">&") && word != "&&" && !continuesExpression(filter):
			if !hasAnyPrefix(word, "2>") {
				i = len(words)
			}
		case name == "--interface" || name == "--direction":
			if !hasValue {
				value = next()
			}
			filter = c.setOption(map[string]byte{"--interface": 'i', "--direction": 'Q'}[name], value, filter)
		case strings.HasPrefix(word, "--"):
		case word[0] == '-':
			letters := word[1:]
			if at := strings.IndexAny(letters, takeValues); at >= 0 {
				if value = letters[at+1:]; value == "" {
					value = next()
				}
				filter, letters = c.setOption(letters[at], value, filter), letters[:at]
			}
			c.times += strings.Count(letters, "t")
		default:
			if len(filter) == 0 && !opensFilter(word) {
				return c.iface != "" || c.file != ""
			}
			filter = append(filter, word)
		}
	}
	c.filter = strings.TrimSuffix(strings.Join(filter, " "), " and")
	return true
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

func (c *command) setOption(letter byte, value string, filter []string) []string {
	switch {
	case letter == 'i':
		c.iface = value
	case letter == 'r':
		c.file = value
	case letter == 'w':
		c.saves = true
	case letter == 'Q' && (value == "in" || value == "out"):
		return slices.Insert(filter, 0, value+"bound", "and")
	}
	return filter
}

func opensFilter(word string) bool {
	keyword := strings.TrimLeft(word, "(!")
	if end := strings.IndexAny(keyword, "[)"); end >= 0 {
		keyword = keyword[:end]
	}
	return keyword == "" || slices.Contains(strings.Fields("host net port portrange src dst tcp udp icmp icmp6 ip ip6 arp ether vlan "+
		"proto not esp sctp vrrp geneve vxlan mpls less greater len broadcast multicast inbound outbound"), keyword)
}
