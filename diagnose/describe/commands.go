package describe

import (
	"net/netip"
	"strings"

	"synpath/diagnose/topology"
	"synpath/internal/phrase"
)

// KubeProxyLogs is the command that prints the logs of all kube-proxy pods.
var KubeProxyLogs = phrase.F("kubectl -n kube-system logs -l k8s-app=kube-proxy --prefix")

// IPTables returns the iptables program for the IP version of an address.
func IPTables(version netip.Addr) phrase.Word {
	if version.Is6() {
		return "ip6tables"
	}
	return "iptables"
}

// IPCommand returns the ip command for the IP version of an address.
func IPCommand(version netip.Addr) phrase.Word {
	if version.Is6() {
		return "ip -6"
	}
	return "ip"
}

// Kubectl returns a command about a Service. It is empty if the Service has no name.
func Kubectl(verb phrase.Word, service topology.Service) phrase.Text {
	namespace, name, _ := strings.Cut(service.Name, "/")
	if name == "" {
		return phrase.Text{}
	}
	return phrase.Command("kubectl -n %s %s service %s", namespace, verb, name)
}

// FindPod returns the command that lists the pod with an address.
func FindPod(addr netip.Addr) phrase.Text {
	return phrase.Command("kubectl get pods -A -o wide --field-selector status.podIP=%s", addr)
}
