package diagnose

import (
	"cmp"
	"fmt"
	"net/netip"
	"strings"

	"synpath/capture"
	"synpath/internal/shellword"
)

// shell returns a command line. The program's words stand as they are; each argument is quoted, and stays one word.
func shell(program string, args ...any) string {
	words := []string{program}
	for _, arg := range args {
		words = append(words, shellword.Quote(fmt.Sprint(arg)))
	}
	return strings.Join(words, " ")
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

func routeVia(dst, router netip.Addr) string {
	return shell(ipCommand(dst)+" route replace", alone(dst), "via", router)
}

// rerun returns the synpath command that repeats the run on these hosts.
func (q *inquiry) rerun(hosts []string) string {
	run := cmp.Or(q.Run, &capture.Run{})
	entry := func(host string) string { return cmp.Or(run.Reach.Entries[host], host) }
	entries := make([]string, len(hosts))
	for i, host := range hosts {
		entries[i] = entry(host)
	}
	args, traced := append([]string{"--hosts", strings.Join(entries, ",")}, run.Reach.Flags...), run.Command
	switch {
	case traced == nil:
		return "synpath capture " + shellword.Join(args...) + " -w capture"
	case traced.Pod != "":
		args = append(args, "--pod", traced.Pod)
	case traced.Host != run.Reach.Local:
		args = append(args, "--from", entry(traced.Host))
	}
	if traced.Netns != "" {
		args = append(args, "--netns", traced.Netns)
	}
	return "synpath trace " + shellword.Join(append(args, traced.Args...)...)
}
