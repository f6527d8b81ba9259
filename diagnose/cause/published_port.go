package cause

import (
	"slices"

	"synpath/capture/host"
	"synpath/diagnose/describe"
	"synpath/diagnose/finding"
	"synpath/diagnose/firewall"
	"synpath/diagnose/forward"
	"synpath/diagnose/topology"
)

// publishedElsewhere finds a request for a host's port that a container publishes, but only on another of the host's
// addresses. The host's own firewall may drop the request first. Opening that would not help.
func publishedElsewhere(t *forward.Trace) *finding.Candidate {
	v := t.End.Visit
	stoppedOnInput := t.End.Kind == forward.Filtered && t.End.Rule.Hook == firewall.Input
	if t.End.Kind != forward.NoListener && !stoppedOnInput || v.Inner != nil || !v.IsFirst() || len(v.RoutedTo()) != 1 {
		return nil
	}
	dst := v.RoutedTo()[0]
	if listener, known := v.State.Listening(uint8(v.Proto), dst); listener != nil || !known {
		return nil
	}
	for _, container := range t.InnerOf(v.Namespace) {
		isPort := func(p host.PublishedPort) bool {
			return host.ProtoNumber(p.Proto) == uint8(v.Proto) && p.Host.Port() == dst.Port()
		}
		coversAddr := func(p host.PublishedPort) bool {
			addr := p.Host.Addr()
			return isPort(p) && (addr == dst.Addr() || addr.IsUnspecified() && addr.Is4() == dst.Addr().Is4())
		}
		at := slices.IndexFunc(container.Inner.Ports, isPort)
		if at >= 0 && !slices.ContainsFunc(container.Inner.Ports, coversAddr) {
			c := finding.New(finding.PortClosed, finding.Error, v.Namespace, dst, func(f *finding.Finding) {
				describePublished(f, v, container, container.Inner.Ports[at])
			})
			c.AtEnd = !stoppedOnInput
			return c
		}
	}
	return nil
}

func describePublished(f *finding.Finding, v *forward.Visit, container *topology.Namespace, port host.PublishedPort) {
	dst := v.RoutedTo()[0]
	f.SetBrief("published on %s only", port.Host.Addr())
	f.Summarize("%s publishes port %d on %s only, and the request is for %s.",
		container.Name, dst.Port(), port.Host.Addr(), dst.Addr())
	f.AddEvidence("It was started with -p %s. Nothing else on %s listens on %s.", describe.Published(port), v.Name, dst)
	if v.Trace.End.Kind == forward.Filtered {
		f.AddEvidence("The host's own firewall stops the request first, but opening the port there would not help.")
	}
	port.Host = dst
	f.AddAdvice("Create the container again with -p %s. Whoever can reach %s can then connect: "+
		"a published port does not pass the host's INPUT rules, such as ufw's.", describe.Published(port), dst.Addr())
}
