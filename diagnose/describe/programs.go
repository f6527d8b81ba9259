package describe

import (
	"synpath/capture/host"
	"synpath/diagnose/finding"
	"synpath/diagnose/forward"
	"synpath/internal/phrase"
)

// Program names a tc filter, a queue or a BPF program, with its place.
func Program(a *host.Attachment) phrase.Text {
	switch {
	case a.Iface == "":
		return phrase.F("the BPF program %q on the root cgroup", settings(a))
	case a.IsFilter():
		return phrase.F("the tc filter %q on the %s of %s", settings(a), phrase.Word(a.Hook), a.Iface)
	case a.Hook == host.HookQueue:
		return phrase.F("the %s queue of %s", a.Kind, a.Iface)
	case a.Hook == host.HookXDP:
		return phrase.F("the XDP program %q on %s", settings(a), a.Iface)
	}
	return phrase.F("the BPF program %q on the %s of %s", settings(a), phrase.Word(a.Hook), a.Iface)
}

// settings gives an attachment in the words of tc and bpftool.
func settings(a *host.Attachment) phrase.Text {
	words := []phrase.Text{phrase.Value(a.Kind), phrase.Value(a.Program)}
	if a.IsFilter() {
		words[0] = phrase.F("pref %d %s", a.Priority, words[0])
	}
	if a.ProgramID != 0 {
		words = append(words, phrase.F("id %d", a.ProgramID))
	}
	for _, action := range a.Actions {
		words = append(words, phrase.F("action %s", action))
	}
	return phrase.Join(" ", words...)
}

// Programs lists several.
func Programs(all []*host.Attachment) phrase.Text {
	var names []phrase.Text
	for _, a := range all {
		names = append(names, Program(a))
	}
	return List(names)
}

// ProgramsMet says which filters and programs a lost packet meets on a visit, or that there are none.
func ProgramsMet(f *finding.Finding, v *forward.Visit) {
	switch met := v.Programs(); {
	case v.State.Attachments == nil:
		f.AddCheck(v.Namespace, phrase.F("tc -s qdisc show; bpftool net show"),
			"The tc filters and attached programs were not saved. Check whether there are any.")
	case len(met) == 0:
		f.AddEvidence("No tc filter, limiting queue or attached program is on its way through %s.", v.Name)
		f.AddCheck(v.Namespace, phrase.F("nstat"),
			"Run this before and after a new attempt, and check which of the kernel's counters rise.")
	default:
		f.AddEvidence("On %s it meets %s.", v.Name, Programs(met))
		LookAtPrograms(f, v, met)
	}
}

// LookAtPrograms adds the command that shows what they do.
func LookAtPrograms(f *finding.Finding, v *forward.Visit, programs []*host.Attachment) {
	node := v.Host.Name
	if own := v.Trace.Of(v.Host); own.Node != nil {
		node = own.Node.Name
	}
	const podOnNode = "$(kubectl get pods -A -l k8s-app=%s --field-selector spec.nodeName=%s " +
		"-o jsonpath='-n {.items[0].metadata.namespace} {.items[0].metadata.name}')"
	switch first := programs[0]; {
	case v.PluginOf(programs) == "cilium":
		f.AddCheck(nil, phrase.Command("kubectl exec "+podOnNode+" -- cilium-dbg monitor --type drop", "cilium", node),
			"The program is Cilium's. Run this while you try again: it prints Cilium's own reason, such as a policy.")
	case v.PluginOf(programs) == "calico":
		f.AddCheck(nil, phrase.Command("kubectl exec "+podOnNode+" -- calico-node -bpf counters dump --iface=%s",
			"calico-node", node, first.Iface),
			"The program is Calico's. Run this before and after a new attempt to get its reason.")
	case first.Hook == host.HookQueue:
		f.AddCheck(v.Namespace, phrase.Command("tc -s qdisc show dev %s", first.Iface),
			"Check the queue's settings and counters.")
	case first.IsFilter():
		f.AddCheck(v.Namespace, phrase.Command("tc -s filter show dev %s %s", first.Iface, string(first.Hook)),
			"Check what it matches.")
	case first.ProgramID != 0 && first.Iface != "":
		f.AddCheck(v.Namespace, phrase.Command("bpftool prog show id %d", first.ProgramID), "Check which process loaded it.")
	default:
		f.AddCheck(v.Namespace, phrase.F("bpftool cgroup tree"), "Check which programs the cgroups have.")
	}
}
