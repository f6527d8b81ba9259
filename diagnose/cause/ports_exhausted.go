package cause

import (
	"fmt"

	"synpath/capture/host"
	"synpath/diagnose/describe"
	"synpath/diagnose/finding"
	"synpath/diagnose/forward"
	"synpath/diagnose/routing"
	"synpath/diagnose/topology"
	"synpath/internal/phrase"
)

const localPortRange = "net.ipv4.ip_local_port_range"

// portsExhausted finds a connect that failed at once because the client had no free port towards that server.
func portsExhausted(t *forward.Trace) *finding.Candidate {
	if t.End.Kind != forward.NeverSeen || t.Socket.Errno != "EADDRNOTAVAIL" {
		return nil
	}
	// An IPv6 host that has no address to send from gets the same error.
	v := t.End.Visit
	routed := v.Route().Verdict == routing.Send || v.Route().Verdict == routing.Local
	if t.Dst.Addr.IP().Is6() && (!routed || !hasIPv6Source(v)) {
		return nil
	}
	return finding.AtEnd(t, finding.PortsExhausted, nil, func(f *finding.Finding) {
		f.Basis = forward.Seen
		f.Summarize("%s has no free local port for another connection to %s.", v.Name, t.Dst)
		f.AddEvidence("The command got the error EADDRNOTAVAIL, and no packet left.")
		f.AddAdvice("Reuse connections, or find the program that holds so many. A closed one keeps its port for 60 s.")
		stuck := unaccepted(t)
		if stuck > 0 {
			f.AddEvidence("The server has not accepted %s, so look at it first: it may be why they stay open.",
				describe.Count(stuck, "connection"))
		}
		widenPortRange(f, v.Namespace, stuck == 0)
		f.AddCheck(v.Namespace, phrase.Command("ss -tanp dst %s", t.Dst), "This lists the connections that hold the ports.")
	})
}

// unaccepted returns the number of connections that wait in the server's accept queue, where its sockets were saved.
func unaccepted(t *forward.Trace) int {
	if server := t.Resident(t.Server().Addr); server != nil {
		if listener, _ := server.State.Listening(uint8(t.Proto), t.Server().AddrPort()); listener != nil {
			return listener.Queued
		}
	}
	return 0
}

func hasIPv6Source(v *forward.Visit) bool {
	if v.State == nil {
		return false
	}
	dst := v.Dst.Addr.IP()
	for _, link := range v.State.Links {
		for i, prefix := range link.Addrs {
			usable := i >= len(link.AddrInfo) || !link.AddrInfo[i].Tentative
			if addr := prefix.Addr(); usable && addr.Is6() && (addr.IsGlobalUnicast() && !dst.IsLoopback() || addr == dst) {
				return true
			}
		}
	}
	return false
}

// widenPortRange offers the kernel's default range where the host has less. Going below it could take a server's port.
func widenPortRange(f *finding.Finding, ns *topology.Namespace, cures bool) {
	const defaultLow, defaultHigh = 32768, 60999
	var low, high int
	if ns.State == nil {
		return
	} else if _, err := fmt.Sscan(ns.State.Sysctls[localPortRange], &low, &high); err != nil {
		return
	}
	name := phrase.Word(localPortRange)
	f.AddEvidence("Its %s is %d to %d, which allows %s to one server.", name, low, high, describe.Count(high-low+1, "connection"))
	if low <= defaultLow && high >= defaultHigh {
		return
	}
	wider := fmt.Sprint(min(low, defaultLow), max(high, defaultHigh))
	widen := finding.Run(ns, phrase.F("sysctl -w %s='%d %d'", name, min(low, defaultLow), max(high, defaultHigh)))
	widen.Undo = phrase.F("sysctl -w %s='%d %d'", name, low, high)
	widen.Edits = []topology.Edit{{Namespace: ns, State: func(s *host.State) { s.Sysctls[localPortRange] = wider }}}
	widen.Proof = func(edited *topology.Network) bool {
		return cures && edited.Namespaces[ns.Index].State.Sysctls[localPortRange] == wider
	}
	f.AddFix(widen, "Until the next boot, widen the range to the kernel's default.")
}
