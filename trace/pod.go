package trace

import (
	"cmp"
	"errors"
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
	state, pod, node, err := lookUpPod(fetch, t.options.Pod, t.Inventory.Namespace)
	if _, notices := fetch.Wait(); err != nil && slices.ContainsFunc(notices, mayNotListPods) {
		return nil, errors.New("--pod needs the right to list pods in all namespaces, and this kubectl user lacks it\n" +
			"use a --context that has it, or give the pod's node with --from and its container with --container")
	}
	if state == nil {
		return nil, fmt.Errorf("--pod needs the cluster: %w\n"+
			"without it, give the pod's node with --from and its namespace with --netns", err)
	} else if err != nil {
		return nil, err
	}
	t.options.Pod = pod.String()
	t.command.Pod = &stream.Pod{HostNetwork: pod.HostNetwork, ResolvConf: resolvConf(state.PodDNS(pod))}
	if !pod.HostNetwork {
		t.command.Pod.Addr = pod.Addrs[0]
	}
	return node, nil
}

func mayNotListPods(notice string) bool {
	return strings.Contains(notice, " pods") && strings.HasSuffix(notice, "no permission")
}

// addClientNode has --via-pods reach the host in --from, if that is a node which the user did not name as an ssh host.
func (t *tracer) addClientNode(fetch *fleet.ClusterFetch) error {
	if t.Inventory.Dialer.Pods == nil || t.options.From == "" {
		return nil
	}
	saved, notices := fetch.Wait()
	if saved == nil {
		return fmt.Errorf("--via-pods needs the cluster: %s", strings.Join(notices, "; "))
	}
	state, err := cluster.Parse(saved)
	if node := state.Node(t.options.From); err == nil && node != nil {
		return t.AddNodes(*node)
	}
	return err
}

// lookUpPod returns the cluster, one of its pods, and that pod's node. The namespace may be "" for the context's.
func lookUpPod(fetch *fleet.ClusterFetch, ref, namespace string) (*cluster.State, *cluster.Pod, *cluster.Node, error) {
	saved, notices := fetch.Wait()
	if saved == nil {
		return nil, nil, nil, errors.New(strings.Join(notices, "; "))
	}
	state, err := cluster.Parse(saved)
	if err != nil {
		return nil, nil, nil, err
	}
	state.DefaultNamespace = cmp.Or(namespace, state.DefaultNamespace)
	pod, err := state.FindPod(ref)
	if err != nil {
		return state, nil, nil, err
	}
	return state, pod, cmp.Or(state.Node(pod.Node), &cluster.Node{Name: pod.Node}), nil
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
	if h := t.hostAtAddressOf(node); h != nil {
		t.Remove(t.Client)
		t.Client = h
	}
}

// hostAtAddressOf returns the host that has one of a node's addresses, or nil.
func (t *tracer) hostAtAddressOf(node *cluster.Node) *fleet.Host {
	return t.Find(func(h *fleet.Host) bool {
		holds := func(addr netip.Addr) bool { return slices.Contains(h.Ready.Addrs, addr) }
		return h.Failure() == nil && slices.ContainsFunc(node.Addrs, holds)
	})
}
