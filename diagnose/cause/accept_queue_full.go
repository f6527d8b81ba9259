package cause

import (
	"synpath/capture/host"
	"synpath/diagnose/describe"
	"synpath/diagnose/finding"
	"synpath/diagnose/forward"
	"synpath/internal/phrase"
)

// acceptQueueFull finds a SYN, or the data after one, that the server's kernel dropped because its program does not accept.
func acceptQueueFull(t *forward.Trace) *finding.Candidate {
	if t.Path == nil {
		return nil
	}
	v, severity := forward.Last(t.Request), finding.Error
	switch loss, stall := t.Path.Loss, t.Path.Stall; {
	case t.End.Kind == forward.LostInside && !t.End.Visit.IsReply:
		v = t.End.Reached
	case t.End.Kind == forward.Stalled && !stall.FromServer && stall.Missed == nil && stall.Passed == 0:
	case loss != nil && !loss.Back && loss.Missed == nil && loss.Reached != nil:
		severity = finding.Warning
	default:
		return nil
	}
	if !v.QueueOverflows() {
		return nil
	}
	listener := v.Listener()
	return finding.New(finding.AcceptQueueFull, severity, v.Namespace, listener.Port, func(f *finding.Finding) {
		const somaxconn = "net.core.somaxconn"
		program := describe.Process(listener)
		f.SetBrief("the accept queue is full")
		f.Summarize("On %s, %s does not accept connections on port %d fast enough, so the kernel drops new ones.",
			v.Name, program, listener.Port)
		if listener.Queued > 0 {
			f.AddEvidence("Its queue holds %s, and its backlog is %d.",
				describe.Count(listener.Queued, "connection"), listener.Backlog)
		}
		if describe.Growth(f, v.Namespace, host.ListenOverflows) {
			f.Basis = forward.Seen
		}
		f.AddAdvice("Find out why %s is stuck or overloaded. A larger listen backlog helps only against short bursts.", program)
		if limit, known := v.State.Sysctl(somaxconn); known && limit == listener.Backlog {
			f.AddAdvice("%s limits that backlog to %d. Raise it, and restart the program.", phrase.Word(somaxconn), limit)
		}
	})
}
