package host

import (
	"net/netip"
	"strings"
)

const (
	// NamespacesDir is the sub-folder of a host that has a folder for each pod or container. It is hidden, because the
	// first readers of format 1 skip hidden names, and would take anything else in it for the host's own.
	NamespacesDir = ".namespaces"
	// NamespaceFile holds a namespace's NamespaceInfo.
	NamespaceFile = "namespace.json"
	// OwnNamespace stands for an id where a pod or container turned out to use the host's own network.
	OwnNamespace = "host"
	// ResolverFile is a copy of /etc/resolv.conf, without its comments.
	ResolverFile = "resolv.conf"
)

// NamespaceKind says what a network namespace belongs to.
type NamespaceKind string

// The kinds of namespace.
const (
	PlainNamespace NamespaceKind = "namespace"
	Container      NamespaceKind = "container"
	Pod            NamespaceKind = "pod"
)

// NamespaceInfo says whose a network namespace is, and how it is attached to its host.
type NamespaceInfo struct {
	Kind NamespaceKind `json:"kind"`
	// Name is that of the container, of the pod ("default/web") or of `ip netns`. Otherwise it is a program's, with its pid.
	Name    string `json:"name"`
	Runtime string `json:"runtime,omitempty"` // "docker", "podman", "containerd" or "lxc"
	// Path is the file by which the namespace can be entered: /run/netns/NAME, or else /proc/PID/ns/net.
	Path string `json:"path,omitempty"`
	// HostLinks are its links whose other end, or whose parent, is in the host's own namespace.
	HostLinks []string           `json:"host_links,omitempty"`
	Networks  []ContainerNetwork `json:"networks,omitempty"`
	Ports     []PublishedPort    `json:"ports,omitempty"`
}

// ContainerNetwork is a network of Docker or Podman that a container is connected to.
type ContainerNetwork struct {
	Name   string `json:"name"`
	Driver string `json:"driver,omitempty"` // "bridge", "macvlan", "ipvlan", "overlay"...
	// Internal means that the runtime lets nothing in or out of the network.
	Internal bool `json:"internal,omitempty"`
	// Addrs are the container's own on this network.
	Addrs []netip.Addr `json:"addrs,omitempty"`
	// Aliases are further names that the network's DNS has for the container, such as that of a Compose service.
	Aliases []string `json:"aliases,omitempty"`
}

// PublishedPort is a port of the host that the runtime forwards to a container.
type PublishedPort struct {
	Proto string `json:"proto"` // "tcp", "udp" or "sctp"
	// Host has an unspecified address if the port is published on all the host's addresses.
	Host netip.AddrPort `json:"host"`
	Port uint16         `json:"port"` // in the container
}

// NetworkOf returns the network on which the container has an address, or nil.
func (n *NamespaceInfo) NetworkOf(addr netip.Addr) *ContainerNetwork {
	for i := range n.Networks {
		for _, own := range n.Networks[i].Addrs {
			if own == addr {
				return &n.Networks[i]
			}
		}
	}
	return nil
}

// Resolver is what resolv.conf says.
type Resolver struct {
	Servers         []netip.Addr
	Search, Options []string
}

func parseResolver(text string) (*Resolver, error) {
	r := &Resolver{}
	err := eachLine(text, func(fields []string) bool {
		switch values := fields[1:]; fields[0] {
		case "nameserver":
			if addr, err := netip.ParseAddr(strings.Join(values[:min(len(values), 1)], "")); err == nil {
				r.Servers = append(r.Servers, addr)
			}
		case "search", "domain":
			r.Search = values
		case "options":
			r.Options = append(r.Options, values...)
		default:
			return fields[0] == "sortlist" || fields[0][0] == ';'
		}
		return true
	})
	return allOrNothing(r, err)
}
