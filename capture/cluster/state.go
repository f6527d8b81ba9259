// Package cluster reads what synpath needs to know of a Kubernetes cluster.
package cluster

// File is the name of a saved folder's cluster state.
const File = "cluster.json"

// State is a cluster's nodes, pods, Services and address ranges.
type State struct{}
