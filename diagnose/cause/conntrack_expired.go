package cause

import (
	"time"

	"synpath/correlate"
	"synpath/diagnose/describe"
	"synpath/diagnose/finding"
	"synpath/diagnose/fix"
	"synpath/diagnose/forward"
	"synpath/diagnose/topology"
	"synpath/internal/phrase"
)

// shortestIdleTimeout is less than any NAT, balancer or firewall allows by default. A shorter pause needs a saved setting.
const shortestIdleTimeout = 30 * time.Second

// conntrackExpired finds a connection that a NAT or a firewall forgot while it was idle.
func conntrackExpired(t *forward.Trace) *finding.Candidate {
	var e expiry
	var found bool
	switch {
	case t.Fault() == correlate.ResetAfterIdle:
		e, found = expiryByReset(t)
	case t.Outcome() == correlate.Stalled && t.End.Kind != forward.TooLarge:
		e, found = expiryByStall(t)
	}
	if !found {
		return nil
	}
	c := finding.New(finding.ConntrackExpired, finding.Error, nil, t.Server(), e.describe)
	if e.by != nil {
		c.On, c.Detail = e.by.Namespace, nil
	}
	return c
}

// expiry is a connection that broke after a pause.
type expiry struct {
	*forward.Trace
	idle time.Duration  // 0 if the pause began before the capture
	by   *forward.Visit // to the namespace that forgot it, or nil if that was not captured
}

// timedOutOn returns the visit whose conntrack cannot have kept the connection for so long, and that needed to.
func timedOutOn(t *forward.Trace, idle time.Duration, suspect *forward.Visit) *forward.Visit {
	for _, v := range forward.SeenOnly(t.Request) {
		timeout, known := v.IdleTimeout()
		ranOut := known && timeout <= idle && !v.IsOuter()
		if ranOut && (v == suspect || v.Translates(correlate.Src, correlate.Dst) || v.NeedsEntry()) {
			return v
		}
	}
	return nil
}

func expiryByReset(t *forward.Trace) (expiry, bool) {
	e, v := expiry{Trace: t, idle: t.Path.Ending.Idle}, t.EndingVisit()
	if !t.MadeReset() {
		v = nil
	}
	if e.by = timedOutOn(t, e.idle, v); e.by != nil {
		return e, true
	}
	e.by = v
	return e, t.ResetIsForged() && (e.idle >= shortestIdleTimeout || t.Path.MidStream)
}

func expiryByStall(t *forward.Trace) (expiry, bool) {
	stall := t.Path.Stall
	e := expiry{Trace: t, idle: stall.Idle}
	v, _ := forward.VisitAt(t.Request, stall.Reached)
	lostInside := v != nil && (stall.Missed != nil && t.At(stall.Missed) == v.Namespace || stall.Missed == nil && v.Left == nil)
	if !lostInside {
		v = nil
	}
	if e.by = timedOutOn(t, e.idle, v); e.by != nil {
		return e, true
	}
	if t.Path.MidStream && e.idle < shortestIdleTimeout {
		e.by = v
		return e, v != nil && v.NeedsEntry()
	}
	// A rule that stops known connections too is the cause itself. So may the server be, once the data has reached it.
	reachedEnd := stall.Missed == nil && v != nil
	if e.idle < shortestIdleTimeout || t.End.Kind == forward.Filtered || reachedEnd {
		return e, false
	}
	e.by = v
	return e, true
}

func (e expiry) describe(f *finding.Finding) {
	pause := phrase.F("while it was idle")
	if e.idle > 0 {
		pause = phrase.F("after it was idle for %s", describe.Duration(e.idle))
	}
	f.SetBrief("forgotten %s", pause)
	if e.by != nil {
		f.Summarize("%s forgot %s %s.", e.by.Name, describe.Flow(e.Trace), pause)
	} else {
		f.Summarize("A NAT, balancer or firewall on the way forgot %s %s.", describe.Flow(e.Trace), pause)
	}
	if e.Path.MidStream {
		f.AddEvidence("The connection began before the capture.")
	} else {
		f.AddEvidence("The connection worked until that pause.")
	}
	if e.Path.Stall == nil {
		describe.Reset(f, e.Trace)
	} else if describe.Stall(f, e.Trace); e.Path.Stall.Missed == nil && e.by == nil {
		f.AddEvidence("A peer that went away without closing would look the same.")
	}
	if !e.describeSetting(f) {
		f.AddAdvice("Raise that idle timeout. Common ones are 4 minutes in Azure, 350 s in AWS, 15 minutes in IPVS, " +
			"and an hour in many firewalls.")
	}
	f.AddAdvice("The client can avoid it: have it send TCP keep-alives, or close pooled connections, before the timeout.")
	if e.by == nil {
		describe.CaptureNext(f, e.Trace, "", "To find out which it is, capture on the hosts between, with their state.")
	}
}

// describeSetting names the timeout that ran out, and reports whether the saved state has it.
func (e expiry) describeSetting(f *finding.Finding) bool {
	// RFC 5382 asks a NAT for 2 hours and 4 minutes, which outlasts TCP's own keep-alive. The kernel's default is five days.
	const advised, kernelDefault = 7440, 432_000
	v := e.by
	if v == nil {
		return false
	}
	if v.State.VirtualService(uint8(v.Proto), v.Dst.AddrPort()) != nil {
		f.AddCheck(v.Namespace, phrase.F("ipvsadm -L --timeout"), "IPVS keeps an idle connection for 900 s by default. "+
			"Raise that with ipvs.tcpTimeout in kube-proxy's configuration, or with ipvsadm --set.")
		return true
	}
	timeout, known := v.IdleTimeout()
	if !known {
		return false
	}
	setting, seconds := phrase.Word(forward.EstablishedTimeout), int(timeout.Seconds())
	if e.idle > 0 && timeout > e.idle && !e.Path.MidStream {
		f.AddEvidence("Its %s is %d s, so the entry did not time out there: something deleted it, or another table holds it.",
			setting, seconds)
		return false
	}
	f.AddEvidence("Its conntrack keeps an idle connection for %d s (%s).", seconds, setting)
	if e.Path.MidStream && seconds >= advised {
		f.AddEvidence("That is long, so something may have deleted the entry, as a reload of the firewall can.")
	}
	if timeout <= e.idle {
		f.Basis = forward.Seen
	}
	wanted := advised
	if e.idle.Seconds() >= advised || seconds >= advised {
		wanted = kernelDefault
	}
	if seconds >= wanted || e.idle.Seconds() >= kernelDefault {
		return true
	}
	raise := fix.Sysctl(v.Namespace, forward.EstablishedTimeout, wanted)
	raise.Proof = func(edited *topology.Network) bool {
		now, _ := edited.Namespaces[v.Index].State.Sysctl(forward.EstablishedTimeout)
		return now >= wanted
	}
	f.AddFix(raise, "Until the next boot, raise it. The conntrack table then holds more idle entries.")
	if v.IsNode() {
		f.AddAdvice("To keep it, set conntrack.tcpEstablishedTimeout in kube-proxy's configuration.")
	} else {
		f.AddAdvice("To keep it, set %s = %d in a file in /etc/sysctl.d on %s.", setting, wanted, v.Name)
	}
	return true
}
