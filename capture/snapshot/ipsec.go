//go:build linux

package snapshot

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"synpath/capture/host"
)

// saveIPsec writes what `ip xfrm policy` would print. It never reads the states, which hold the keys.
func saveIPsec(_ context.Context, c *collection) {
	text := []byte{}
	var err error
	if hasModule("xfrm_user") { // Every IPsec daemon sets its policies through this module.
		// netlink.XfrmPolicyList takes an IPv6 prefix such as fd00::/64 for an IPv4 one.
		err = dump(unix.NETLINK_XFRM, nl.XFRM_MSG_GETPOLICY, nl.NewIfInfomsg(unix.AF_UNSPEC), func(message []byte) {
			text = appendPolicy(text, message)
		})
	}
	if errors.Is(err, unix.EPROTONOSUPPORT) { // a kernel without IPsec
		err = nil
	}
	c.save(host.IPsecFile, text, err)
}

func appendPolicy(text, message []byte) []byte {
	policy := nl.DeserializeXfrmUserpolicyInfo(message)
	if isForOneSocket := netlink.Dir(policy.Dir) > netlink.XFRM_DIR_FWD; isForOneSocket {
		return text
	}
	add := func(applies bool, format string, values ...any) {
		if applies {
			text = fmt.Appendf(text, format, values...)
		}
	}
	sel := &policy.Sel
	add(true, "src %s/%d ", xfrmAddr(sel.Saddr, sel.Family), sel.PrefixlenS)
	add(true, "dst %s/%d", xfrmAddr(sel.Daddr, sel.Family), sel.PrefixlenD)
	add(sel.Proto != 0, " proto %d", sel.Proto)
	add(sel.Sport != 0, " sport %d", nl.Swap16(sel.Sport))
	add(sel.Dport != 0, " dport %d", nl.Swap16(sel.Dport))
	if sel.Ifindex != 0 {
		name := fmt.Sprint("if", sel.Ifindex)
		if l, err := netlink.LinkByIndex(int(sel.Ifindex)); err == nil {
			name = l.Attrs().Name
		}
		add(true, " dev %s", name)
	}
	add(true, "\n\t%s action %s priority %d\n", netlink.Dir(policy.Dir), netlink.PolicyAction(policy.Action), policy.Priority)
	attrs := attribute(message[policy.Len():])
	if mark := attrs.get(nl.XFRMA_MARK); mark != nil {
		add(true, "\tmark %#x/%#x\n", mark.uint32(), mark[4:].uint32())
	}
	for template := range slices.Chunk(attrs.get(nl.XFRMA_TMPL), nl.SizeofXfrmUserTmpl) {
		t := nl.DeserializeXfrmUserTmpl(template)
		add(true, "\ttmpl src %s dst %s\n", xfrmAddr(t.Saddr, t.Family), xfrmAddr(t.XfrmId.Daddr, t.Family))
		add(true, "\t\tproto %s reqid %d mode %s\n", netlink.Proto(t.XfrmId.Proto), t.Reqid, netlink.Mode(t.Mode))
		add(t.Optional != 0, "\t\tlevel use\n")
	}
	id := attrs.get(nl.XFRMA_IF_ID).uint32()
	add(id != 0, "\tif_id %#x\n", id)
	return text
}

func xfrmAddr(octets nl.XfrmAddress, family uint16) netip.Addr {
	if family == unix.AF_INET6 {
		return netip.AddrFrom16(octets)
	}
	return netip.AddrFrom4([4]byte(octets[:]))
}
