package cause

import (
	"synpath/capture/host"
	"synpath/diagnose/describe"
	"synpath/diagnose/finding"
	"synpath/diagnose/fix"
	"synpath/diagnose/forward"
	"synpath/internal/phrase"
)

// bridgePortClosed finds a frame that its bridge does not pass on, because a port is closed or isolated.
func bridgePortClosed(t *forward.Trace) *finding.Candidate {
	if t.End.Kind != forward.BridgePortClosed {
		return nil
	}
	v := t.End.Visit
	port := v.State.Link(v.In)
	isIsolated := port != nil && !forward.IsBlocked(port) && v.IsolatedFrom(port) != nil
	if !isIsolated && (port == nil || !forward.IsBlocked(port)) {
		port = v.ClosedPort()
	}
	return finding.AtEnd(t, finding.BridgePort, port, func(f *finding.Finding) {
		describe.LastSeen(f, v)
		if !isIsolated {
			f.SetBrief("the bridge port is %s", port.PortState)
			f.Summarize("The bridge %s of %s does not pass on %s: its port %s is in the spanning tree state %s.",
				port.Master, v.Name, describe.Packet(v), port.Name, port.PortState)
			f.AddNext("A new port forwards after twice the bridge's forward delay. If this one stays so, " +
				"look for a loop between the switches.")
			return
		}
		f.SetBrief("the bridge port is isolated")
		f.Summarize("%s enters the bridge %s of %s by the isolated port %s, and does not leave it.",
			describe.Packet(v), port.Master, v.Name, port.Name)
		f.AddEvidence("A bridge passes nothing between two isolated ports. Also isolated: %s.",
			describe.List(v.IsolatedFrom(port)))
		f.AddFix(fix.SetLink(v.Namespace, port.Name, phrase.F("type bridge_slave isolated off"),
			phrase.F("type bridge_slave isolated on"),
			func(link *host.Link) { link.Isolated = false }),
			"If the destination is behind one of those and should be reached, lift the isolation, "+
				"here and where it is configured.")
		describe.Suspects(f, v, v.Suspects())
	})
}
