package diagnose

import (
	"fmt"
	"net/netip"
	"strings"
	"unicode"
)

// shell returns a command line. The program's words stand as they are; each argument is quoted, and stays one word.
func shell(program string, args ...any) string {
	words := []string{program}
	for _, arg := range args {
		words = append(words, quote(fmt.Sprint(arg)))
	}
	return strings.Join(words, " ")
}

func quote(word string) string {
	special := func(r rune) bool {
		return r > unicode.MaxASCII || !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("_-.,:/=@%+", r)
	}
	if word != "" && !strings.ContainsFunc(word, special) {
		return word
	}
	oneLine := strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return '?'
		}
		return r
	}, word)
	return "'" + strings.ReplaceAll(oneLine, "'", `'\''`) + "'"
}

// allOf joins the commands that are not empty, so that each runs if the one before it worked.
func allOf(commands ...string) string {
	var all []string
	for _, command := range commands {
		if command != "" {
			all = append(all, command)
		}
	}
	return strings.Join(all, " && ")
}

func setSysctl(name string, value int) string {
	return shell("sysctl -w", fmt.Sprintf("%s=%d", name, value))
}

func iptables(family netip.Addr) string {
	if family.Is6() {
		return "ip6tables"
	}
	return "iptables"
}

// rerun returns the synpath command that repeats the run on these hosts.
func (q *inquiry) rerun(hosts []string) string {
	if q.Run == nil || q.Run.Command == nil {
		return shell("synpath capture --hosts", strings.Join(hosts, ","), "-w", "capture")
	}
	traced := q.Run.Command
	args := []any{strings.Join(hosts, ",")}
	switch {
	case traced.Pod != "":
		args = append(args, "--pod", traced.Pod)
	case traced.Netns != "":
		args = append(args, "--from", traced.Host, "--netns", traced.Netns)
	default:
		args = append(args, "--from", traced.Host)
	}
	for _, arg := range traced.Args {
		args = append(args, arg)
	}
	return shell("synpath trace --hosts", args...)
}
