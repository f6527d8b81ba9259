package fix

import (
	"net/netip"
	"slices"

	"synpath/capture/host"
	"synpath/capture/packet"
	"synpath/diagnose/finding"
	"synpath/diagnose/topology"
	"synpath/internal/phrase"
)

// ForgetEntry deletes the UDP conntrack entries that rewrite as one does. It has no undo, and needs none.
func ForgetEntry(ns *topology.Namespace, entry *host.Connection) finding.Fix {
	dst, reply := entry.Original.Dst, entry.Reply
	command := phrase.Command("conntrack -D -p udp --orig-dst %s --orig-port-dst %d --reply-src %s --reply-dst %s",
		dst.Addr(), dst.Port(), reply.Src.Addr(), reply.Dst.Addr())
	return changeState(ns, command, phrase.Text{}, func(s *host.State) {
		s.Conntrack = slices.DeleteFunc(s.Conntrack, func(c host.Connection) bool {
			return c.Original.Dst == dst && c.Reply.Src == reply.Src
		})
	})
}

// Neighbour gives a neighbour entry the right MAC. A VXLAN device also learns the far end for that MAC, if one is given.
func Neighbour(ns *topology.Namespace, entry *host.Neighbour, mac packet.MAC, farEnd netip.Addr) finding.Fix {
	set := func(mac packet.MAC) phrase.Text {
		return phrase.Command("ip neigh replace %s lladdr %s dev %s nud permanent", entry.Addr, mac, entry.Iface)
	}
	if entry.State != "PERMANENT" {
		return ForgetNeighbour(ns, *entry)
	}
	change := changeState(ns, set(mac), set(entry.MAC), func(s *host.State) { s.Neighbour(entry.Addr, entry.Iface).MAC = mac })
	if !farEnd.IsValid() || slices.Contains(ns.State.TunnelEnds(entry.Iface, mac), farEnd) {
		return change
	}
	fdb := func(verb phrase.Word) phrase.Text {
		return phrase.F("bridge fdb %s %s", verb, phrase.Command("%s dev %s dst %s", mac, entry.Iface, farEnd))
	}
	return All(changeState(ns, fdb("replace"), fdb("del"), func(s *host.State) {
		s.FDB = append(slices.Clip(s.FDB), host.FDBEntry{MAC: mac, Iface: entry.Iface, Remote: farEnd, State: "permanent"})
	}), change)
}

func changeState(ns *topology.Namespace, command, undo phrase.Text, edit func(*host.State)) finding.Fix {
	return Change(ns, command, undo, topology.Edit{State: edit})
}

// OneHolder advises on an address that several machines have.
func OneHolder(f *finding.Finding) {
	f.AddAdvice("Give all but one of them another address. If they share it on purpose, as with VRRP, " +
		"check that they hear each other. " +
		"If one is a router, turn off its proxy ARP.")
}
