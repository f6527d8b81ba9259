package topology

import (
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"synpath/capture/host"
	"synpath/internal/phrase"
)

// ShortName is Name without the host: "container db", "pod default/web". For a host's own namespace it is the host's name.
func (ns *Namespace) ShortName() phrase.Text {
	if ns.Inner == nil {
		return phrase.Value(ns.Host.Name)
	}
	return phrase.F("%s %s", phrase.Word(ns.Inner.Kind), ns.Inner.Name)
}

// IsContainer reports whether the namespace is that of a container which is no part of a pod.
func (ns *Namespace) IsContainer() bool { return ns.Inner != nil && ns.Inner.Kind == host.Container }

// Runtime returns "docker" or "podman" if that program manages the container's networks, and else "".
func (ns *Namespace) Runtime() phrase.Word {
	if ns.IsContainer() && (ns.Inner.Runtime == "docker" || ns.Inner.Runtime == "podman") {
		return phrase.Word(ns.Inner.Runtime)
	}
	return ""
}

// networkOnly matches a series of commands that each act on the kernel's network namespace alone.
var networkOnly = regexp.MustCompile(
	`^(\s*((ip6?|eb)tables\S*|nft|ipset|ip|bridge|tc|sysctl|conntrack|ss|wg|ethtool|bpftool|cat) ([^&;|<>']|'[^']*')*(&&|;|$))+$`)

// Inside returns a command that does in the namespace what the given one would do on its host. It is empty if no way into
// the namespace is known, or if the command would change the host's files, as ufw does.
func (ns *Namespace) Inside(command phrase.Text) phrase.Text {
	if ns.Inner == nil || command.IsZero() {
		return command
	}
	if !networkOnly.MatchString(command.String()) {
		return phrase.Text{}
	}
	if strings.ContainsAny(command.String(), "&;|$`") {
		command = phrase.F("sh -c %s", phrase.OneWord(command))
	}
	// A container's name stays the same when it restarts. Its pid and its namespace's file do not.
	switch name, isNamed := strings.CutPrefix(ns.Inner.Path, "/var/run/netns/"); {
	case ns.Runtime() != "" && len(ns.Inner.Networks) > 0:
		return phrase.Command(`nsenter -n -t "$(%s inspect -f '{{.State.Pid}}' %s)" %s`, ns.Runtime(), ns.Inner.Name, command)
	case isNamed:
		return phrase.Command("ip netns exec %s %s", name, command)
	case strings.HasPrefix(ns.Inner.Path, "/proc/"):
		return phrase.Command("nsenter --net=%s %s", ns.Inner.Path, command)
	}
	return phrase.Text{}
}

// InnerOf returns the saved namespaces of the pods and containers on the host of one.
func (n *Network) InnerOf(ns *Namespace) []*Namespace { return n.onHost(ns)[1:] }

// SharedNetworks returns the runtime's networks that two containers are both connected to.
func SharedNetworks(a, b *Namespace) (names []string) {
	for _, network := range a.Inner.Networks {
		if slices.ContainsFunc(b.Inner.Networks, func(other host.ContainerNetwork) bool { return other.Name == network.Name }) {
			names = append(names, network.Name)
		}
	}
	return names
}

// IsSublink reports whether a link is a macvlan or an ipvlan. It shares the wire of its parent link, and bypasses the IP stack
// that the parent belongs to.
func IsSublink(link *host.Link) bool {
	return link != nil && slices.Contains([]string{"macvlan", "macvtap", "ipvlan", "ipvtap"}, link.Kind)
}

// ParentOf returns the host's link that a macvlan or ipvlan link of a namespace rides on, or nil.
func (n *Network) ParentOf(ns *Namespace, link *host.Link) *host.Link {
	switch {
	case !IsSublink(link):
		return nil
	case ns.Inner == nil:
		return ns.State.Link(link.Parent)
	case slices.Contains(ns.Inner.HostLinks, link.Name):
		return n.Of(ns.Host).State.LinkByIndex(link.PeerIndex)
	}
	return nil
}

// SublinkAt returns the container that has an address on a macvlan or ipvlan link whose parent is a host's link, and that
// link. Both are nil if there is none.
func (n *Network) SublinkAt(ns *Namespace, parent string, addr netip.Addr) (*Namespace, *host.Link) {
	if ns.Inner != nil || len(n.inner[ns.Host]) == 0 {
		return nil, nil
	}
	for _, holder := range n.Holders(addr) {
		if link := holder.State.Holder(addr); holder.Host == ns.Host && holder.Inner != nil {
			if p := n.ParentOf(holder, link); p != nil && (p.Name == parent || p.Name == ns.StackIface(parent)) {
				return holder, link
			}
		}
	}
	return nil, nil
}
