package host

import (
	"net/netip"
	"strings"
)

// IPsecPolicy is an entry of the kernel's security policy database. A selector with the zero value matches every packet.
type IPsecPolicy struct {
	Dir              string // "in", "out" or "fwd"
	Src, Dst         netip.Prefix
	Proto            uint8
	SrcPort, DstPort uint16
	Iface            string
	Mark, MarkMask   uint32
	// IfID ties the policy to one xfrm interface.
	IfID uint32
	// Priority orders the policies that match: the lowest wins.
	Priority uint32
	// Block discards what matches.
	Block bool
	// Encrypt is false for a policy that lets packets pass as they are. Optional lets them pass while there are no keys.
	Encrypt, Optional bool
	// Local and Remote are the source and destination of the outer packet. They are invalid in transport mode.
	Local, Remote netip.Addr
}

// Counters of packets that IPsec discarded.
const (
	IPsecOutNoKeys    = "XfrmOutNoStates"
	IPsecOutBlocked   = "XfrmOutPolBlock"
	IPsecInNoKeys     = "XfrmInNoStates"
	IPsecInBlocked    = "XfrmInPolBlock"
	IPsecInNotWrapped = "XfrmInTmplMismatch"
)

// String returns the policy much as ip xfrm policy prints it.
func (p *IPsecPolicy) String() string {
	var w words
	w.add(true, "src", p.Src, "dst", p.Dst)
	w.add(p.Proto != 0, "proto", p.Proto)
	w.add(p.SrcPort != 0, "sport", p.SrcPort)
	w.add(p.DstPort != 0, "dport", p.DstPort)
	w.add(p.Iface != "", "dev", p.Iface)
	w.add(true, "dir", p.Dir)
	w.add(p.Block, "action block")
	w.add(p.Remote.IsValid(), "tmpl src", p.Local, "dst", p.Remote)
	return strings.Join(w, " ")
}

// parseIPsecPolicies reads the output of `ip xfrm policy`. It leaves out the policies of single sockets.
func parseIPsecPolicies(text string) ([]IPsecPolicy, error) {
	var all []IPsecPolicy
	err := eachLine(text, func(fields []string) bool {
		if fields[0] == "src" {
			all = append(all, IPsecPolicy{})
		}
		return len(all) > 0 && all[len(all)-1].read(fields)
	})
	policies := []IPsecPolicy{}
	for _, policy := range all {
		if policy.Dir != "" {
			policies = append(policies, policy)
		}
	}
	return allOrNothing(policies, err)
}

// read takes one line: the selector, a template, or other settings.
func (p *IPsecPolicy) read(fields []string) bool {
	settings := map[string]string{}
	for i := 1; i < len(fields); i++ {
		settings[fields[i-1]] = fields[i]
	}
	number := func(key string) uint32 { return scalar(settings[key]).number() }
	switch fields[0] {
	case "src":
		p.Src, _ = netip.ParsePrefix(settings["src"])
		p.Dst, _ = netip.ParsePrefix(settings["dst"])
		p.Proto, p.Iface = ProtoNumber(settings["proto"]), settings["dev"]
		p.SrcPort, p.DstPort = uint16(number("sport")), uint16(number("dport"))
		return p.Src.IsValid() && p.Dst.IsValid()
	case "dir":
		p.Dir, p.Priority, p.Block = settings["dir"], number("priority"), settings["action"] == "block"
	case "mark":
		mark, mask, _ := strings.Cut(settings["mark"], "/")
		p.Mark, p.MarkMask = scalar(mark).number(), scalar(mask).number()
	case "if_id":
		p.IfID = number("if_id")
	case "level":
		p.Optional = settings["level"] == "use"
	case "tmpl":
		p.Encrypt = true
		if remote, _ := netip.ParseAddr(settings["dst"]); !remote.IsUnspecified() {
			p.Remote = remote
			p.Local, _ = netip.ParseAddr(settings["src"])
		}
	}
	return true
}
