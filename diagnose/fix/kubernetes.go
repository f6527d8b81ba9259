package fix

import (
	"synpath/diagnose/describe"
	"synpath/diagnose/finding"
	"synpath/diagnose/topology"
	"synpath/internal/phrase"
)

// TrafficPolicy sets a Service's externalTrafficPolicy or internalTrafficPolicy.
func TrafficPolicy(service topology.Service, field, policy phrase.Word) finding.Fix {
	patch := describe.Kubectl("patch", service)
	if patch.IsZero() {
		return finding.Fix{}
	}
	return finding.Run(nil, phrase.F(`%s -p '{"spec":{"%s":"%s"}}'`, patch, field, policy))
}

// RestartPlugin advises how to get a node's routes to other nodes' pods back.
func RestartPlugin(f *finding.Finding, node *topology.Namespace) {
	f.AddAdvice("The network plug-in adds a route for each other node's pods. Restart it on %s, and read its log on both nodes.",
		node.Name)
}
