package fix

import (
	"slices"

	"synpath/capture/host"
	"synpath/diagnose/finding"
	"synpath/diagnose/topology"
	"synpath/internal/phrase"
)

// SetLink changes a link with `ip link set`. The setting and its old value are the words that follow the link's name.
func SetLink(ns *topology.Namespace, name string, setting, old phrase.Text, edit func(*host.Link)) finding.Fix {
	set := func(setting phrase.Text) phrase.Text { return phrase.Command("ip link set %s %s", name, setting) }
	return Change(ns, set(setting), set(old), topology.Edit{State: func(s *host.State) {
		if link := s.Link(name); link != nil {
			edit(link)
		}
	}})
}

// ForgetNeighbour deletes an entry of the ARP or NDP cache.
func ForgetNeighbour(ns *topology.Namespace, entry host.Neighbour) finding.Fix {
	var undo phrase.Text
	if entry.State == "PERMANENT" {
		undo = phrase.Command("ip neigh replace %s dev %s lladdr %s nud permanent", entry.Addr, entry.Iface, entry.MAC)
	}
	isIt := func(n host.Neighbour) bool { return n.Addr == entry.Addr && n.Iface == entry.Iface }
	return Change(ns, phrase.Command("ip neigh del %s dev %s", entry.Addr, entry.Iface), undo,
		topology.Edit{State: func(s *host.State) { s.Neighbours = slices.DeleteFunc(s.Neighbours, isIt) }})
}

// LinkUp brings a link up. The kernel then adds a route for each of its subnets.
func LinkUp(ns *topology.Namespace, link *host.Link) finding.Fix {
	up := SetLink(ns, link.Name, phrase.F("up"), phrase.F("down"), func(l *host.Link) { l.Down, l.NoCarrier = false, false })
	up.Edits = append(up.Edits, topology.Edit{Namespace: ns, State: func(s *host.State) {
		for _, own := range link.Addrs {
			s.Routes = append(s.Routes, host.Route{
				Type: "unicast", Table: "main", Protocol: "kernel", Scope: host.ScopeLink, Dst: own.Masked(), Src: own.Addr(),
				Nexthops: []host.Nexthop{{Iface: link.Name}},
			})
		}
	}})
	return up
}
