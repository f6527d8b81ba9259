package cluster

import "context"

// Kubectl runs kubectl with these arguments and returns its standard output. It must be safe for concurrent use and end
// with its context, and its error should hold kubectl's standard error.
type Kubectl = func(ctx context.Context, args ...string) ([]byte, error)

// Fetch reads the cluster and returns the content of its File, or nil if nothing could be read. It changes nothing.
func Fetch(ctx context.Context, run Kubectl) (saved []byte, notices []string) { return nil, nil }

// ListNodes returns the nodes that a label selector matches, or all of them if it is "".
func ListNodes(ctx context.Context, run Kubectl, selector string) ([]Node, error) { return nil, nil }

// Parse reads the output of kubectl get -o json: an object, a list, or several of these one after the other.
func Parse(data []byte) (*State, error) { return &State{}, nil }
