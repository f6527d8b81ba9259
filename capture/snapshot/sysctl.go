//go:build linux

package snapshot

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"synpath/capture/host"
)

// linkSysctl is a setting that each link has. The kernel sends all of a link's with the link, as an array of integers. On a
// node with 250 pods that spares 3,000 files.
type linkSysctl struct {
	family uint16
	name   string
	index  int // in the array: IPV4_DEVCONF_* less 1, or DEVCONF_*
}

var linkSysctls = []linkSysctl{
	{unix.AF_INET, "accept_local", 22}, {unix.AF_INET, "arp_announce", 17}, {unix.AF_INET, "arp_ignore", 18},
	{unix.AF_INET, "forwarding", 0}, {unix.AF_INET, "proxy_arp", 2}, {unix.AF_INET, "route_localnet", 25},
	{unix.AF_INET, "rp_filter", 7}, {unix.AF_INET, "src_valid_mark", 23},
	{unix.AF_INET6, "accept_ra", 3}, {unix.AF_INET6, "disable_ipv6", 26}, {unix.AF_INET6, "force_forwarding", 59},
	{unix.AF_INET6, "forwarding", 0}, {unix.AF_INET6, "mtu", 2}, {unix.AF_INET6, "use_tempaddr", 10},
}

// appendSysctls leaves out a bridge's ports, since the IP stack sees their packets on the bridge.
func (l link) appendSysctls(text []byte) []byte {
	if l.info.get(unix.IFLA_INFO_SLAVE_KIND).string() == "bridge" {
		return text
	}
	arrays := map[uint16]attribute{
		unix.AF_INET:  l.families.get(unix.AF_INET).get(unix.IFLA_INET_CONF),
		unix.AF_INET6: l.families.get(unix.AF_INET6).get(unix.IFLA_INET6_CONF),
	}
	for _, s := range linkSysctls {
		if values := arrays[s.family]; 4*s.index < len(values) {
			name := host.IfaceSysctl(l.Attrs().Name, s.name, s.family == unix.AF_INET6)
			text = fmt.Appendf(text, "%s = %d\n", name, int32(values[4*s.index:].uint32()))
		}
	}
	return text
}

func saveSysctls(_ context.Context, c *collection) {
	var text []byte
	read := func(dir, names string) {
		for name := range strings.FieldsSeq(names) {
			if value, err := os.ReadFile(path.Join("/proc/sys", dir, name)); err == nil {
				text = fmt.Appendf(text, "%s = %s\n", strings.ReplaceAll(path.Join(dir, name), "/", "."), bytes.TrimSpace(value))
			}
		}
	}
	read("net/bridge", "bridge-nf-call-arptables bridge-nf-call-ip6tables bridge-nf-call-iptables bridge-nf-filter-vlan-tagged")
	read("net/core", "somaxconn")
	read("net/ipv6", "icmp/echo_ignore_all")
	read("net/ipv4", `fib_multipath_hash_policy icmp_echo_ignore_all icmp_ratelimit ip_forward ip_local_port_range ip_no_pmtu_disc
		neigh/default/gc_thresh3 tcp_abort_on_overflow tcp_mtu_probing tcp_syncookies tcp_tw_recycle
		ip_local_reserved_ports vs/conn_reuse_mode vs/conntrack vs/timeout_established`)
	for _, s := range linkSysctls {
		dir := map[uint16]string{unix.AF_INET: "net/ipv4/conf", unix.AF_INET6: "net/ipv6/conf"}[s.family]
		read(dir, "all/"+s.name+" default/"+s.name)
	}
	read("net/netfilter", `nf_conntrack_checksum nf_conntrack_count nf_conntrack_max nf_conntrack_tcp_be_liberal
		nf_conntrack_tcp_loose nf_conntrack_tcp_timeout_established`)
	var err error
	if text == nil {
		err = errors.New("/proc/sys/net cannot be read")
	}
	links, _ := c.links() // saveNetwork reports an error.
	for _, l := range links {
		text = l.appendSysctls(text)
	}
	c.save(host.SysctlFile, text, err)
}
