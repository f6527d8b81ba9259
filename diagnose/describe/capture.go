package describe

import (
	"cmp"
	"slices"
	"strings"

	"synpath/capture"
	"synpath/diagnose/finding"
	"synpath/diagnose/forward"
	"synpath/internal/netfacts"
	"synpath/internal/phrase"
)

// CaptureNext advises a new capture on the flow's hosts and a further one, which may be "".
func CaptureNext(f *finding.Finding, t *forward.Trace, further, format string, values ...any) {
	var hosts []string
	for _, name := range slices.Concat([]string{t.Request[0].Host.Name}, SeenOn(t.Request), SeenOn(t.Reply), []string{further}) {
		if name != "" && !slices.Contains(hosts, name) {
			hosts = append(hosts, name)
		}
	}
	if t.Path != nil && (t.Path.Stall != nil || t.Path.Cutoff != nil) && t.Command() == nil {
		// capture keeps nothing after the handshake.
		trace := phrase.Command("synpath trace --hosts %s --from %s COMMAND", strings.Join(hosts, ","), hosts[0])
		f.AddCheck(nil, trace, "%s COMMAND stands for the client.", phrase.Sentence(format, values...))
		return
	}
	if command := rerun(t.Run, withNodesInPods(t, hosts)); !command.IsZero() && !hasJustRun(t, hosts) {
		f.AddCheck(nil, command, format, values...)
	} else {
		f.AddNext(format, values...)
	}
}

// withNodesInPods marks the nodes that a run with --via-pods did not reach yet. In --hosts, a plain name would mean ssh.
func withNodesInPods(t *forward.Trace, hosts []string) []string {
	hosts = slices.Clone(hosts)
	for i, name := range hosts {
		if t.Run != nil && slices.Contains(t.Run.Reach.Flags,
			"--via-pods") && t.Named(name) == nil && t.Cluster.Node(name) != nil {
			hosts[i] = "node/" + name
		}
	}
	return hosts
}

// hasJustRun reports whether synpath itself has captured on all the hosts. The same command would show nothing new.
func hasJustRun(t *forward.Trace, hosts []string) bool {
	isNew := func(name string) bool {
		return !slices.ContainsFunc(t.Run.Hosts, func(h capture.RunHost) bool { return h.Name == name && h.Failure == "" })
	}
	return t.Run != nil && !slices.ContainsFunc(hosts, isNew)
}

// CaptureAt advises a new capture with the host at an address, if that can be one of the user's.
func CaptureAt(f *finding.Finding, t *forward.Trace, addr capture.Addr) {
	ip := addr.IP()
	switch node := cmp.Or(t.NodeOfPod(ip), t.Cluster.NodeAt(ip)); {
	case node != nil:
		CaptureNext(f, t, node.Name, "Capture on %s next.", node.Name)
	case t.IsPod(addr):
		CaptureNext(f, t, "", "Add the node that runs %s to --hosts, and capture again.", addr)
	case netfacts.IsPublic(ip) || t.IsClusterIP(ip):
		CaptureNext(f, t, "", "Add the last host of yours before %s to --hosts, and capture again.", addr)
	default:
		CaptureNext(f, t, addr.String(), "Capture on %s next, or on the last host before it that is yours.",
			Addr(t.Network, addr))
	}
}

// rerun returns the synpath command that repeats a run, which may be nil, on these hosts. It is empty if the run did not
// save enough for that.
func rerun(run *capture.Run, hosts []string) phrase.Text {
	run = cmp.Or(run, &capture.Run{})
	entry := func(host string) string { return cmp.Or(run.Reach.Entries[host], host) }
	entries := make([]string, len(hosts))
	for i, host := range hosts {
		entries[i] = entry(host)
	}
	words := []phrase.Text{phrase.Command("--hosts %s", strings.Join(entries, ","))}
	add := func(args []string) {
		for _, arg := range args {
			words = append(words, phrase.Command("%s", arg))
		}
	}
	add(run.Reach.Flags)
	traced := run.Command
	switch {
	case run.Reach.ViaOmitted:
		return phrase.Text{}
	case traced == nil:
		return phrase.F("synpath capture %s -w capture", phrase.Join(" ", words...))
	case traced.Pod != "":
		words = append(words, phrase.Command("--pod %s", traced.Pod))
	case traced.Host != run.Reach.Local:
		words = append(words, phrase.Command("--from %s", entry(traced.Host)))
	}
	if traced.Container != "" {
		words = append(words, phrase.Command("--container %s", traced.Container))
	}
	if traced.Netns != "" {
		words = append(words, phrase.Command("--netns %s", traced.Netns))
	}
	switch target, canProbe := traced.ProbeTarget(); {
	case !traced.ArgsOmitted:
		add(traced.Args)
	case canProbe:
		words = append(words, phrase.Command("%s", target))
	default:
		return phrase.Text{}
	}
	return phrase.F("synpath trace %s", phrase.Join(" ", words...))
}
