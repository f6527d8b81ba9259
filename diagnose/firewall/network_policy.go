package firewall

import (
	"regexp"
	"slices"
	"strings"
	"sync"
)

// PolicyStop is what the comments in an enforcer's rules say of a packet that it stopped.
type PolicyStop struct {
	IsEgress bool
	// Standard are the NetworkPolicies that the packet was held against, and Own those of the plug-in's own kinds. Each
	// is a name, after its namespace if it has one.
	Standard, Own []string
	// Explicit means that a rule of the one policy listed denies the packet. Otherwise no rule admitted it.
	Explicit bool
}

var (
	calicoChainKind  = lazyRegexp(`cali-(pi|po|gi|go|tw|fw)-`)
	calicoInnerChain = lazyRegexp(`(?:filter-)?cali-[pg][io]-\S+`)
	// Calico 3.31 writes "Policy NS/knp.default.NAME ingress" for a NetworkPolicy, and the tier before its own.
	calicoPolicyComment = lazyRegexp(`Policy (?:([a-z0-9-]+)/)?(knp\.)?(?:default\.)?([a-z0-9.-]+) (?:in|e)gress`)
	routerPodComment    = lazyRegexp(`POD name:\S+ namespace: ([a-z0-9-]+)`)
	routerPolicyComment = lazyRegexp(`run through nw policy ([a-z0-9.-]+)`)
)

func lazyRegexp(pattern string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(pattern) })
}

// PolicyStop returns nil unless the rule enforces policies on a pod, and its chain names them.
func (e Event) PolicyStop() *PolicyStop {
	stop := &PolicyStop{}
	switch {
	case !e.EnforcesPolicy():
	case e.Owner() == Calico:
		stop.readCalico(e.Rule)
	case len(e.Jumps) > 0:
		stop.readKubeRouter(e.Rule, e.Jumps[len(e.Jumps)-1])
	}
	if len(stop.Standard)+len(stop.Own) == 0 {
		return nil
	}
	return stop
}

// IsUnknownPod reports whether Calico drops the packet because it has no chain for the pod's interface.
func (e Event) IsUnknownPod() bool {
	return e.Owner() == Calico && strings.Contains(e.Rule.Text(), "Unknown interface")
}

func (s *PolicyStop) readCalico(rule *Rule) {
	kind := calicoChainKind().FindStringSubmatch(rule.Chain)
	if kind == nil {
		return
	}
	s.IsEgress, s.Explicit = kind[1] == "fw" || kind[1][1] == 'o', kind[1][0] == 'p'
	rules := rule.chain.compiled()
	if !s.Explicit && rule.Position > 0 { // Only the policies of the tier that ends here count.
		rules = rules[:min(rule.Position, len(rules))]
		for i, r := range slices.Backward(rules) {
			if strings.Contains(r.Text(), "Start of tier") {
				rules = rules[i:]
				break
			}
		}
	}
	const depth = 2 // a pod's chain jumps to groups, and those to policies
	s.readCalicoRules(rules, depth)
}

func (s *PolicyStop) readCalicoRules(rules []*Rule, depth int) {
	for _, r := range rules {
		text := r.Text()
		if found := calicoPolicyComment().FindStringSubmatch(text); found != nil {
			if name := strings.TrimPrefix(found[1]+"/"+found[3], "/"); found[2] != "" {
				s.Standard = append(s.Standard, name)
			} else {
				s.Own = append(s.Own, name)
			}
		}
		if inner := r.chain.table.chains[calicoInnerChain().FindString(text)]; inner != nil && depth > 0 {
			s.readCalicoRules(inner.compiled(), depth-1)
		}
	}
}

// readKubeRouter reads a pod's chain, which serves both directions. A rule with no address is for both.
func (s *PolicyStop) readKubeRouter(reject, jump *Rule) {
	pod := routerPodComment().FindStringSubmatch(reject.Text())
	if pod == nil {
		return
	}
	s.IsEgress = strings.HasPrefix(jump.Text(), "-s ")
	for _, r := range reject.chain.compiled() {
		otherWay := strings.HasPrefix(r.Text(), "-s ") && !s.IsEgress || strings.HasPrefix(r.Text(), "-d ") && s.IsEgress
		if found := routerPolicyComment().FindStringSubmatch(r.Text()); found != nil && !otherWay {
			s.Standard = append(s.Standard, pod[1]+"/"+found[1])
		}
	}
}
