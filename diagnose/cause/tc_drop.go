package cause

import (
	"synpath/capture/host"
	"synpath/diagnose/describe"
	"synpath/diagnose/finding"
	"synpath/diagnose/forward"
	"synpath/internal/phrase"
)

// tcDrop finds a packet that a tc filter, a queue or a BPF program drops.
func tcDrop(t *forward.Trace) *finding.Candidate {
	if t.End.Kind != forward.DroppedByProgram {
		return nil
	}
	v, programs := t.End.Visit, t.End.Programs
	return finding.AtEnd(t, finding.TCDrop, describe.Programs(programs).String(), func(f *finding.Finding) {
		f.Basis = forward.Seen
		f.SetBrief("dropped at the %s hook", phrase.Word(t.End.Hook))
		describe.LastSeen(f, v)
		if len(programs) == 0 {
			f.Summarize("On %s, a tc filter or a BPF program drops %s.", v.Name, describe.Packet(v))
			f.AddCheck(v.Namespace, phrase.F("bpftool net show; bpftool cgroup tree"),
				"It is not among those that were saved. Check what is attached now, "+
					"and IPAddressDeny in the program's systemd unit.")
			return
		}
		first := programs[0]
		switch {
		case len(programs) > 1:
			f.Summarize("On %s, one of %s drops %s.", v.Name, describe.Programs(programs), describe.Packet(v))
		case first.RedirectsTo() != "":
			f.Summarize("On %s, %s takes %s away.", v.Name, describe.Program(first), describe.Packet(v))
		default:
			f.Summarize("On %s, %s drops %s.", v.Name, describe.Program(first), describe.Packet(v))
		}
		if count := v.State.DropsDuringCapture(first); count > 0 {
			f.AddEvidence("Its counter rose by %d during the capture.", count)
		}
		f.AddEvidence("This happens outside netfilter, so no firewall rule shows it or can allow it.")
		if v.PluginOf(programs) == "" && len(programs) == 1 {
			adviseRemoval(f, v, first)
		}
		describe.LookAtPrograms(f, v, programs)
	})
}

// adviseRemoval gives no edit of the model, and so no step of a plan: a program that is removed cannot be put back.
func adviseRemoval(f *finding.Finding, v *forward.Visit, a *host.Attachment) {
	var command phrase.Text
	switch {
	case a.IsFilter() && a.Hook != host.HookQueue:
		command = phrase.Command("tc filter del dev %s %s pref %d", a.Iface, string(a.Hook), a.Priority)
	case a.Hook == host.HookXDP:
		command = phrase.Command("ip link set dev %s %s off", a.Iface, a.Kind)
	}
	f.AddAdvice("Change it in the program or script that sets it up on %s.", v.Name)
	f.AddFix(finding.Run(v.Namespace, command),
		"Or remove it, if it is left over, as from an earlier network plug-in. There is no undo.")
}
