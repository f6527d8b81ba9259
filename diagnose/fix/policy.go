package fix

import (
	"net/netip"
	"slices"
	"strings"

	"synpath/capture/cluster"
	"synpath/diagnose/describe"
	"synpath/diagnose/finding"
	"synpath/diagnose/firewall"
	"synpath/diagnose/forward"
	"synpath/diagnose/policy"
	"synpath/diagnose/topology"
	"synpath/internal/phrase"
)

// AdmitByPolicy adds the smallest NetworkPolicy that admits a denied request, or says why none can be given.
func AdmitByPolicy(f *finding.Finding, t *forward.Trace, check *forward.PolicyCheck) {
	if overruling := check.Overruling(t.Cluster); len(overruling) > 0 {
		f.AddAdvice("Allow this traffic in %s. What that denies, no NetworkPolicy can admit.", describe.Policies(overruling...))
		return
	}
	if len(check.Isolating) == 0 {
		f.AddAdvice("Allow this traffic in %s.", describe.Policies(check.Others...))
		return
	}
	if check.Direction == cluster.Ingress && check.Flow.Src != t.Src.Addr.IP() {
		KeepSourceForPolicy(f, t, check.Flow.Src)
		return
	}
	admitting := check.Admitting(t.Cluster)
	if admitting == nil {
		f.AddAdvice("If this traffic is meant to pass, add a rule for it to %s.", describe.Policies(check.Isolating[0]))
		if t.Cluster.OtherPoliciesUnread {
			f.AddNext("The plug-in's own policies were not read. Check that none of them denies it too.")
		}
		return
	}
	apply := finding.Run(nil, phrase.Command("echo %s | kubectl apply -f -", quotedManifest(admitting)))
	apply.Undo = phrase.Command("kubectl -n %s delete networkpolicy %s", admitting.Namespace, admitting.Name)
	apply.Edits, apply.Lasting = []topology.Edit{{Policy: admitting}}, true
	if t.End.Kind == forward.Filtered {
		// The model cannot write the enforcer's new rules, so it drops the old one. The policy itself opens only this flow.
		apply.IsWide = true
		apply.Edits = append(apply.Edits,
			topology.Edit{Namespace: t.End.Visit.Namespace, Rules: firewall.Without(t.End.Rule.Rule)})
	}
	f.AddFix(apply, "If this traffic is meant to pass, add the NetworkPolicy %s, which admits just that.", admitting.String())
}

// manifestWords are the API's own words in a NetworkPolicy.
var manifestWords = strings.Fields(`apiVersion networking.k8s.io/v1 kind NetworkPolicy metadata name namespace spec
	policyTypes Ingress Egress ingress egress from to ports port protocol TCP UDP SCTP ipBlock cidr
	podSelector namespaceSelector matchLabels matchExpressions key operator values In NotIn Exists DoesNotExist app k8s-app`)

// quotedManifest is one word of shell, in which redaction can replace the user's names and leave the rest.
func quotedManifest(p *cluster.Policy) phrase.Text {
	var parts []phrase.Text
	for i, part := range strings.Split(strings.ReplaceAll(policy.Manifest(p), "'", `\u0027`), `"`) {
		if isString := i%2 == 1; !isString {
			parts = append(parts, phrase.Value(phrase.Word(part)))
		} else if slices.Contains(manifestWords, part) {
			parts = append(parts, phrase.F(`"%s"`, phrase.Word(part)))
		} else {
			parts = append(parts, phrase.F(`"%s"`, part))
		}
	}
	return phrase.F("'%s'", phrase.Join("", parts...))
}

// KeepSourceForPolicy is for an ingress policy that sees a SNAT's address. To admit that would admit every client behind it.
func KeepSourceForPolicy(f *finding.Finding, t *forward.Trace, seen netip.Addr) {
	f.AddEvidence("The policy sees the source %s, since SNAT has replaced the client's address %s.",
		describe.IP(t.Network, seen), t.Src.Addr)
	if service := t.Service(); service.IsExternal() && !t.IsPod(t.Src.Addr) {
		f.AddFix(TrafficPolicy(service, "externalTrafficPolicy", "Local"),
			"Keep the client's address, and admit that in an ipBlock. Only nodes that run one of the Service's pods then answer.")
	}
	f.AddAdvice("A rule that admits %s would admit every client whose traffic is masqueraded there.", seen)
}

// AddEnforcer is for a cluster in which nothing enforces the policies.
func AddEnforcer(f *finding.Finding) {
	f.AddAdvice("The API accepts a policy even where nothing enforces it, as with flannel or the bridge plug-in alone. " +
		"Add an enforcer, such as Calico, Cilium or kube-router, but first check that the policies admit all that must work.")
}
