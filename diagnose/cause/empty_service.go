package cause

import (
	"cmp"
	"slices"

	"synpath/capture/cluster"
	"synpath/diagnose/describe"
	"synpath/diagnose/finding"
	"synpath/diagnose/forward"
	"synpath/diagnose/policy"
	"synpath/diagnose/topology"
	"synpath/internal/phrase"
)

// emptyService finds a failed request to a Service for which the API lists no backend. It does not matter which rule or
// route the packet then met.
func emptyService(t *forward.Trace) *finding.Candidate {
	v := t.LastAddressedAtNode()
	if v == nil {
		return nil
	}
	front := t.ServiceAt(t.Proto, t.Server()).Listed
	if front == nil || !front.Service.EndpointsKnown || len(front.Backends("", t.Server().Addr.IP().Is6())) > 0 {
		return nil
	}
	why := whyNoEndpoints(t.Cluster, front)
	return finding.New(why.code(), finding.Error, v.Namespace, [2]any{front.Service, front.Port}, func(f *finding.Finding) {
		f.SetBrief("service %s has no endpoints", front.Service.String())
		why.describe(f, t.Network)
		if t.End.IsNoEndpointsRule() {
			describe.Stop(f, t)
		} else {
			describe.LastSeen(f, v)
		}
	})
}

// emptiness is why one port of a Service has no backend.
type emptiness struct {
	*cluster.Frontend
	// notReady are its pods that are not ready, and portless those that lack the port which the Service names.
	notReady, portless []*cluster.Pod
	// nearest is set if its selector matches no pod. The pod lacks the label want, and has another.
	nearest   *cluster.Pod
	want, has string
	selected  int
}

func whyNoEndpoints(state *cluster.State, front *cluster.Frontend) *emptiness {
	why, service := &emptiness{Frontend: front}, front.Service
	pods := state.SelectedBy(service)
	why.selected = len(pods)
	for _, pod := range pods {
		if name := front.Port.Target.Name; name != "" && pod.PortNamed(name, front.Port.Proto) == 0 {
			why.portless = append(why.portless, pod)
		} else if pod.Unwell() != "" {
			why.notReady = append(why.notReady, pod)
		}
	}
	if state.PodLabelsKnown && len(pods) == 0 {
		why.nearest, why.want, why.has = policy.NearestPod(state, service.Namespace, service.Selector)
	}
	if len(pods) > 0 {
		return why
	}
	// Without the pods' labels, the endpoints still show which pods the selector matched.
	listed := map[string]bool{"": true}
	for _, e := range slices.Concat(service.Endpoints, service.Portless) {
		pod := cmp.Or(state.Pod(service.Namespace, e.Pod), &cluster.Pod{Namespace: service.Namespace, Name: e.Pod})
		switch {
		case listed[e.Pod]:
		case e.Ready:
			why.portless = append(why.portless, pod)
		default:
			why.notReady = append(why.notReady, pod)
		}
		listed[e.Pod] = true
	}
	return why
}

func (e *emptiness) code() finding.Code {
	if len(e.portless) > 0 && len(e.notReady) == 0 {
		return finding.ServicePort
	}
	return finding.NoEndpoints
}

func (e *emptiness) describe(f *finding.Finding, n *topology.Network) {
	service := e.Service
	name, selector := phrase.F("service %s", service.String()), describe.Labels(service.Selector)
	edit := finding.Run(nil, describe.Kubectl("edit", topology.Service{Name: service.String()}))
	switch {
	case len(e.notReady) > 0:
		pod := e.notReady[0]
		f.Summarize("%s has no ready endpoint: %s.", name, podStates(e.notReady))
		f.AddCheck(nil, phrase.Command("kubectl -n %s describe pod %s", pod.Namespace, pod.Name),
			"A Service sends traffic only to ready pods. The pod's events say which probe fails, or why it does not start.")
	case len(e.portless) > 0:
		e.describePortless(f, name)
		f.AddFix(edit, "Set the targetPort to the pod's port number, or give that name to the port in the pod's spec.")
	case len(service.Selector) == 0:
		f.Summarize("%s has no ready endpoint, and no selector.", name)
		f.AddAdvice("Give it a selector, or create its EndpointSlice yourself.")
	case e.selected > 0:
		f.Summarize("%s has no endpoint for this port and IP version, though its selector matches %s.",
			name, describe.Count(e.selected, "pod"))
		f.AddCheck(nil, describe.Kubectl("describe", topology.Service{Name: service.String()}),
			"Check its ipFamilies, and that kube-controller-manager runs, since that writes the endpoints.")
	case !n.Cluster.PodLabelsKnown:
		f.Summarize("%s has no endpoints: its selector %s matches no pod that has an address.", name, selector)
		starting := slices.DeleteFunc(slices.Clone(n.Cluster.PodsIn(service.Namespace)), func(pod *cluster.Pod) bool {
			return len(pod.Addrs) > 0 || pod.Finished()
		})
		if len(starting) > 0 {
			f.AddEvidence("The pods' labels were not saved. In its namespace, %s.", podStates(starting))
		}
		f.AddCheck(nil, phrase.Command("kubectl -n %s get pods --show-labels",
			service.Namespace), "Start its pods, or correct the selector.")
	default:
		f.Summarize("%s has no endpoints: its selector %s matches no running pod in the namespace %s.",
			name, selector, service.Namespace)
		if other := podElsewhere(n.Cluster, service); other != nil {
			f.AddEvidence("Pod %s has those labels, but a Service selects only in its own namespace.", other.String())
		} else if e.nearest != nil {
			f.AddEvidence("The nearest labels are those of pod %s: it has %s where the selector has %s.",
				e.nearest.String(), e.has, e.want)
		}
		if e.nearest != nil && policy.IsTypo(e.want, e.has) {
			f.AddFix(edit, "If that pod is the one meant, correct the selector.")
		} else {
			f.AddCheck(nil, phrase.Command("kubectl -n %s get pods --show-labels",
				service.Namespace), "Start its pods, or correct the selector.")
		}
	}
}

func (e *emptiness) describePortless(f *finding.Finding, service phrase.Text) {
	pod := e.portless[0]
	if target := e.Port.Target.Name; target != "" {
		f.Summarize("%s has the targetPort %s, and pod %s has no port of that name.", service, target, pod.String())
	} else {
		f.Summarize("%s gives its targetPort by name, and pod %s has no port of that name.", service, pod.String())
		f.AddEvidence("The pod is ready, and its endpoint is listed with no port.")
	}
	describe.DeclaredPorts(f, pod)
}

func podStates(pods []*cluster.Pod) phrase.Text {
	var states []phrase.Text
	for _, pod := range pods {
		if state := pod.Unwell(); state != "" && state != "not ready" {
			states = append(states, phrase.F("pod %s is not ready (%s)", pod.String(), state))
		} else {
			states = append(states, phrase.F("pod %s is not ready", pod.String()))
		}
	}
	return describe.ListOf(states, 3)
}

// podElsewhere returns a pod of another namespace that has a Service's labels, or nil.
func podElsewhere(state *cluster.State, service *cluster.Service) *cluster.Pod {
	for i := range state.Pods {
		pod := &state.Pods[i]
		if pod.Namespace != service.Namespace && pod.LabelsInCommon(service.Selector) == len(service.Selector) {
			return pod
		}
	}
	return nil
}

// emptyServices finds the Services that cannot work. One whose pods are simply scaled to zero is left alone.
func emptyServices(n *topology.Network) (found []*finding.Candidate) {
	if n.Cluster == nil {
		return nil
	}
	for i := range n.Cluster.Services {
		service := &n.Cluster.Services[i]
		if !service.EndpointsKnown || len(service.ClusterIPs) == 0 {
			continue
		}
		for _, port := range service.Ports {
			front := &cluster.Frontend{Service: service, Port: port}
			if len(front.Backends("", service.ClusterIPs[0].Is6())) > 0 {
				continue
			}
			why := whyNoEndpoints(n.Cluster, front)
			if len(why.notReady)+len(why.portless) > 0 || why.nearest != nil && policy.IsTypo(why.want, why.has) {
				found = append(found, finding.New(why.code(), finding.Warning, nil, service, func(f *finding.Finding) {
					why.describe(f, n)
				}))
			}
		}
	}
	return found
}
