package trace

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"synpath/capture/cluster"
	"synpath/capture/stream"
	"synpath/trace/fleet"
)

// findPod puts the command in the pod that was asked for, and returns that pod's node. Without a pod it returns nil.
func (t *tracer) findPod(fetch *fleet.ClusterFetch) (*cluster.Node, error) {
	if t.options.Pod == "" {
		return nil, nil
	}
	saved, notices := fetch.Wait()
	if saved == nil {
		return nil, fmt.Errorf("--pod needs the cluster: %s\n"+
			"without it, give the pod's node with --from and its namespace with --netns",
			strings.Join(notices, "; "))
	}
	state, err := cluster.Parse(saved)
	if err != nil {
		return nil, err
	}
	pod, err := state.FindPod(t.options.Pod)
	if err != nil {
		return nil, err
	}
	t.options.Pod = pod.String()
	t.command.Pod = &stream.Pod{HostNetwork: pod.HostNetwork, ResolvConf: resolvConf(state.PodDNS(pod))}
	if !pod.HostNetwork {
		t.command.Pod.Addr = pod.Addrs[0]
	}
	if at := slices.IndexFunc(state.Nodes, func(node cluster.Node) bool { return node.Name == pod.Node }); at >= 0 {
		return &state.Nodes[at], nil
	}
	return &cluster.Node{Name: pod.Node}, nil
}

// resolvConf returns "" for a pod that uses its node's.
func resolvConf(dns cluster.DNS) (text string) {
	for _, server := range dns.Nameservers {
		text += "nameserver " + server + "\n"
	}
	if text != "" && len(dns.Searches) > 0 {
		text += "search " + strings.Join(dns.Searches, " ") + "\n"
	}
	if text != "" && len(dns.Options) > 0 {
		text += "options " + strings.Join(dns.Options, " ") + "\n"
	}
	return text
}

// findNodeByAddress replaces a pod's node that could not be reached by the cluster's name for it, if one of the user's
// hosts turns out to be that node.
func (t *tracer) findNodeByAddress(node *cluster.Node) {
	if node == nil || t.options.From != "" || t.Client.Failure() == nil {
		return
	}
	for _, h := range t.Alive() {
		if slices.ContainsFunc(node.Addrs, func(addr netip.Addr) bool { return slices.Contains(h.Ready.Addrs, addr) }) {
			t.Remove(t.Client)
			t.Client = h
			return
		}
	}
}
