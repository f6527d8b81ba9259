package paste

import (
	"path"
	"slices"
	"strings"

	"synpath/internal/starts"
)

// unnamedHost is the host of a prompt that is some machine's own but does not name it, as in a container: "/ #".
const unnamedHost = "?"

// splitPrompt splits a line into the host that its prompt names, if any, and the command that was typed.
func splitPrompt(line string) (host, command string, found bool) {
	const longest = 160
	line = strings.TrimPrefix(unquoted(line), "^C")
	for at, r := range line[:min(len(line), longest)] {
		if !strings.ContainsRune("$#%>❯➜»λ", r) {
			continue
		}
		prompt, typed := strings.TrimSpace(line[:at]), strings.TrimLeft(line[at+len(string(r)):], "#>")
		if typed == "" || typed[0] == ' ' || starts.WithAny(typed, "tcpdump", "sudo") {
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
	name, after := name[:end], name[end:]
	endsLikePrompt := after == "" || oneOf(after[0], ":]") || starts.WithAny(after, " ~", " /")
	switch {
	case strings.HasPrefix(prompt, "/"), !hasUser && starts.WithAny(name, "bash-", "sh-", "-bash-", "-sh-"):
		return unnamedHost
	case !isHostName(name), !hasUser && (name == "root" || name == "PS" || !endsLikePrompt):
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
	moved bool // by ssh or kubectl
	netns string
	// captures is set for tcpdump, and shows for the programs that print logs and files.
	captures, shows bool

	iface, filter, file string
	// times counts the -t flags.
	times int
	saves bool
	// filtered is set if lines were left out by something other than their addresses and ports.
	filtered bool
}

func readCommand(line string) (c command, found bool) {
	host, typed, prompted := splitPrompt(line)
	words := strings.Fields(strings.NewReplacer(`"`, " ", "'", " ", `\`, "").Replace(typed))
	start := slices.IndexFunc(words, func(word string) bool {
		return path.Base(word) == "tcpdump" ||
			path.Base(word) == "tshark"
	})
	switch {
	case len(words) == 0, !prompted && start != 0 && !isWrapper(words[0]):
		return c, false
	case start < 0:
		start = len(words)
	case slices.Contains(words[:start], "install") || slices.Contains(words[:start], "add"):
		return c, false
	default:
		readArguments := c.readArguments
		if path.Base(words[start]) == "tshark" {
			readArguments = c.readTsharkArguments
		}
		c.captures = readArguments(words[start+1:]) && (prompted || c.iface != "" || c.filter != "" || c.file != "")
	}
	c.host = host
	c.readWrappers(words[:start])
	c.shows = prompted && slices.ContainsFunc(words, func(word string) bool {
		return slices.Contains([]string{"dmesg", "journalctl", "logread", "cat", "tail", "grep"}, word)
	})
	return c, c.captures || c.shows || c.moved && prompted
}

func isWrapper(word string) bool {
	return slices.Contains([]string{"sudo", "ssh", "kubectl", "oc", "docker", "nsenter", "ip", "timeout"}, word)
}

// readWrappers follows the programs that run a command somewhere else.
func (c *command) readWrappers(words []string) {
	for i, word := range words {
		after, name := words[i+1:], ""
		switch {
		case word == "ssh":
			name = firstOperand(after, "-b -c -D -E -e -F -I -i -J -L -l -m -O -o -p -Q -R -S -W -w")
			name = name[strings.LastIndexByte(name, '@')+1:]
		case word == "exec" && i > 0 && words[i-1] == "netns" && len(after) > 0:
			c.netns = after[0]
		case (word == "exec" || word == "debug" || word == "rsh" || word == "node-shell") && i > 0:
			const takeValues = "-n --namespace -c --container --context --image --target --profile -u --user -e"
			name = path.Base(firstOperand(after, takeValues))
		case word == "nsenter":
			at := slices.IndexFunc(after, func(flag string) bool { return flag == "-t" || flag == "--target" })
			if at >= 0 && at+1 < len(after) && after[at+1] != "1" {
				c.netns = "pid " + after[at+1]
			}
		}
		if isHostName(name) {
			c.host, c.moved = name, true
		}
	}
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
