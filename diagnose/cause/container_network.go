package cause

import (
	"slices"

	"synpath/capture"
	"synpath/capture/host"
	"synpath/diagnose/describe"
	"synpath/diagnose/finding"
	"synpath/diagnose/firewall"
	"synpath/diagnose/fix"
	"synpath/diagnose/forward"
	"synpath/diagnose/topology"
)

// networksApart finds a container whose runtime keeps it from the server: the two share no network, or the client's
// networks are internal. Depending on its version, the runtime does that with a rule, or by giving no route.
func networksApart(t *forward.Trace) *finding.Candidate {
	end, v := &t.End, t.End.Visit
	byRule := end.Kind == forward.Filtered && (end.Rule.Owner() == firewall.Docker || end.Rule.Owner() == firewall.Podman)
	byRoute := end.HasNoRoute() && v.Inner != nil
	if !byRule && !byRoute || !v.IsFirst() {
		return nil
	}
	client := containerAt(t, t.Src.Addr)
	if first := t.Request[0]; first.Inner != nil && first.Entry == firewall.Sent {
		client = first.Namespace
	}
	if client == nil || client.Host != v.Host || len(client.Inner.Networks) == 0 {
		return nil
	}
	code, server := finding.NoRoute, containerAt(t, t.Server().Addr)
	if byRule {
		code = map[bool]finding.Code{false: finding.FirewallDrop, true: finding.FirewallReject}[end.Rule.Kind == firewall.Reject]
	}
	var explain func(*finding.Finding)
	switch hasWayOut := func(n host.ContainerNetwork) bool { return !n.Internal }; {
	case client.Inner.Networks[0].Name == "none":
		explain = func(f *finding.Finding) {
			f.Summarize("%s was started with --network none, so it cannot reach %s.", client.Name, t.Server().Addr)
			f.AddAdvice("If it is meant to reach other machines, create it again on another network.")
		}
	case server != nil && client.Inner.NetworkOf(t.Server().Addr.IP()) == nil && !isOnNetworkOf(client, server, t):
		explain = func(f *finding.Finding) { describeApart(f, t, client, server) }
	case server == nil && !slices.ContainsFunc(client.Inner.Networks, hasWayOut):
		explain = func(f *finding.Finding) { describeInternal(f, t, client) }
	default:
		return nil
	}
	return finding.AtEnd(t, code, [2]any{client.Inner, t.Server().Addr}, func(f *finding.Finding) {
		if byRule {
			describe.Stop(f, t)
		} else {
			f.SetBrief("no route to %s", t.Server().Addr)
			f.AddEvidence("%s has no route to %s.", client.ShortName(), t.Server().Addr)
		}
		explain(f)
	})
}

// containerAt returns the container, on the host where the trace ends, that has an address on one of its networks, or nil.
func containerAt(t *forward.Trace, addr capture.Addr) *topology.Namespace {
	for _, ns := range t.InnerOf(t.End.Visit.Namespace) {
		if ns.Inner.NetworkOf(addr.IP()) != nil {
			return ns
		}
	}
	return nil
}

// isOnNetworkOf reports whether the client is connected to the network that the request is for.
func isOnNetworkOf(client, server *topology.Namespace, t *forward.Trace) bool {
	return slices.Contains(topology.SharedNetworks(client, server), server.Inner.NetworkOf(t.Server().Addr.IP()).Name)
}

func describeApart(f *finding.Finding, t *forward.Trace, client, server *topology.Namespace) {
	network := server.Inner.NetworkOf(t.Server().Addr.IP())
	if shared := topology.SharedNetworks(client, server); shared != nil {
		f.Summarize("%s calls %s at its address on network %s, which only the server is connected to.",
			client.Name, server.ShortName(), network.Name)
		f.AddAdvice("Both are on %s. Connect to the name %s, or to its address there.", describe.List(shared), server.Inner.Name)
		return
	}
	f.Summarize("On %s, %s is on %s and %s is on %s. They share no network, so they cannot reach each other.",
		client.Host.Name, client.ShortName(), describe.Networks(client), server.ShortName(), describe.Networks(server))
	f.AddAdvice("Give both containers a common network where they are defined, such as under networks: in the Compose file.")
	f.AddFix(fix.ConnectNetwork(t, client, server, network),
		"Until the container is created again, add it to the server's network with %s network connect.", client.Runtime())
}

func describeInternal(f *finding.Finding, t *forward.Trace, client *topology.Namespace) {
	f.Summarize("%s is only on the internal %s, so it cannot reach %s.", client.Name, describe.Networks(client), t.Server().Addr)
	f.AddEvidence("A network that was made with --internal lets nothing in or out.")
	f.AddAdvice("If the container is meant to reach the outside, add a second network that is not internal, "+
		"in its definition or with %s network connect.", client.Runtime())
}
