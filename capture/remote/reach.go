package remote

import "synpath/capture"

// Reach describes the flags that would reach the same hosts and cluster again. kubectl may be nil.
func Reach(targets []Target, dialer *Dialer, kubectl *Kubectl) (reach capture.Reach) {
	reach.Entries = map[string]string{}
	for _, target := range targets {
		if target.Address == "" {
			reach.Local = target.Name
		}
		if entry := target.entry(); entry != target.Name {
			reach.Entries[target.Name] = entry
		}
	}
	if dialer.Via != "" {
		reach.Flags = append(reach.Flags, "--via", dialer.Via)
	}
	if dialer.Pods != nil {
		reach.Flags = append(reach.Flags, dialer.Pods.flags()...)
	}
	if kubectl == nil {
		return reach
	}
	if reach.Flags = append(reach.Flags, kubectl.flags...); kubectl.host != nil {
		reach.Flags = append(reach.Flags, "--kube-host", kubectl.host.entry())
	} else if len(kubectl.flags) == 0 {
		reach.Flags = append(reach.Flags, "--kube")
	}
	return reach
}

// entry is the inverse of ParseTarget.
func (t Target) entry() string {
	address := t.Address
	if t.InPod {
		address = nodePrefix + address
	}
	if address == "" {
		address = Localhost
	}
	if unnamed, _ := ParseTarget(address); unnamed.Name == t.Name {
		return address
	}
	return t.Name + "=" + address
}
