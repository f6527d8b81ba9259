package cause

import (
	"slices"
	"strings"

	"synpath/capture/host"
	"synpath/correlate"
	"synpath/diagnose/describe"
	"synpath/diagnose/finding"
	"synpath/diagnose/forward"
	"synpath/diagnose/topology"
	"synpath/internal/phrase"
)

// defaultNetworks are those on which Docker and Podman give containers no names.
var defaultNetworks = []string{"bridge", "podman"}

// containerNameUnknown finds a failed look-up of a container's name by another container that shares no named network with
// it. The runtime's DNS then passes the name on, and the answer is an error, or never comes.
func containerNameUnknown(t *forward.Trace) *finding.Candidate {
	if t.Path == nil || t.Path.Question == "" || !t.Outcome().Failed() && t.Path.Fault != correlate.BadDNSAnswer {
		return nil
	}
	client := t.Request[0].Namespace
	if client.Runtime() == "" || len(client.Inner.Networks) == 0 {
		return nil
	}
	name := withoutSearchDomain(t.Path.Question, client.State)
	var server *topology.Namespace
	for _, other := range t.InnerOf(client) {
		hasAlias := func(n host.ContainerNetwork) bool { return slices.Contains(n.Aliases, name) }
		if len(other.Inner.Networks) == 0 || other.Inner.Name != name && !slices.ContainsFunc(other.Inner.Networks, hasAlias) {
			continue
		}
		hasNames := func(network string) bool { return !slices.Contains(defaultNetworks, network) }
		if other == client || slices.ContainsFunc(topology.SharedNetworks(client, other), hasNames) {
			return nil
		}
		server = other
	}
	if server == nil {
		return nil
	}
	c := finding.New(finding.DNSError, finding.Error, client, name, func(f *finding.Finding) {
		describeUnknownName(f, t, name, client, server)
	})
	c.AtEnd = t.End.Failed()
	return c
}

// withoutSearchDomain returns the name of a question, as the program gave it.
func withoutSearchDomain(question string, state *host.State) string {
	_, name, _ := strings.Cut(question, " ")
	label, domain, _ := strings.Cut(name, ".")
	if state != nil && state.Resolver != nil && slices.Contains(state.Resolver.Search, domain) {
		return label
	}
	return name
}

func describeUnknownName(f *finding.Finding, t *forward.Trace, name string, client, server *topology.Namespace) {
	f.SetBrief("the name is unknown on this network")
	f.Summarize("On %s, %s cannot resolve the name %s: it is on %s, and %s is on %s.", client.Host.Name,
		client.ShortName(), name, describe.Networks(client), server.ShortName(), describe.Networks(server))
	f.AddEvidence("A container's name is known only on a network that both share, and never on the default one.")
	f.AddAdvice("Give both containers a common network where they are defined, such as under networks: in the Compose file.")
	for _, network := range server.Inner.Networks {
		if !slices.Contains(defaultNetworks, network.Name) {
			connect := phrase.Command("%s network connect %s %s", client.Runtime(), network.Name, client.Inner.Name)
			f.AddFix(finding.Run(t.Of(client.Host), connect),
				"Until the container is created again, add it to network %s. It can then reach every container there.",
				network.Name)
			return
		}
	}
}
