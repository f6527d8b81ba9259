//go:build linux

package snapshot

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"strings"

	"synpath/capture/host"
	"synpath/capture/netns"
)

// ignoreMissing returns nil if the error is about a file that this kernel does not have.
func ignoreMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// scanLines stops when visit returns false.
func scanLines(ctx context.Context, name string, visit func(line string) (more bool)) error {
	file, err := os.Open(name)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	lines := bufio.NewScanner(file)
	for ctx.Err() == nil && lines.Scan() {
		if !visit(lines.Text()) {
			break
		}
	}
	return errors.Join(lines.Err(), ctx.Err())
}

func saveCounters(_ context.Context, c *collection) {
	all, err := os.ReadFile(netns.ProcNet("snmp"))
	for _, name := range []string{"netstat", "snmp6", "stat/nf_conntrack", "xfrm_stat"} {
		content, readErr := os.ReadFile(netns.ProcNet(name))
		all, err = append(all, content...), errors.Join(err, ignoreMissing(readErr))
	}
	c.save(host.CountersFile, all, err)
}

func saveIPVS(_ context.Context, c *collection) {
	if table, err := os.ReadFile(netns.ProcNet("ip_vs")); !errors.Is(err, fs.ErrNotExist) {
		c.save(host.IPVSFile, table, err)
	}
}

func saveSysctls(_ context.Context, c *collection) {
	var text []byte
	toKey := strings.NewReplacer("/", ".", ".", "/")
	read := func(dir, names string) {
		for name := range strings.FieldsSeq(names) {
			if value, err := os.ReadFile(path.Join("/proc/sys", dir, name)); err == nil {
				text = fmt.Appendf(text, "%s = %s\n", toKey.Replace(path.Join(dir, name)), bytes.TrimSpace(value))
			}
		}
	}
	readEachLink := func(dir, names string) {
		links, _ := os.ReadDir(path.Join("/proc/sys", dir))
		for _, link := range links {
			read(path.Join(dir, link.Name()), names)
		}
	}
	read("net/bridge", "bridge-nf-call-arptables bridge-nf-call-ip6tables bridge-nf-call-iptables bridge-nf-filter-vlan-tagged")
	read("net/core", "somaxconn")
	read("net/ipv4", `fib_multipath_hash_policy icmp_echo_ignore_all icmp_ratelimit ip_forward ip_local_port_range ip_no_pmtu_disc
		neigh/default/gc_thresh3 tcp_abort_on_overflow tcp_mtu_probing tcp_syncookies tcp_tw_recycle
		ip_local_reserved_ports vs/conn_reuse_mode vs/conntrack vs/timeout_established`)
	readEachLink("net/ipv4/conf", `accept_local arp_announce arp_ignore forwarding proxy_arp route_localnet rp_filter
		src_valid_mark`)
	readEachLink("net/ipv6/conf", "disable_ipv6 force_forwarding forwarding mtu use_tempaddr")
	read("net/netfilter", `nf_conntrack_checksum nf_conntrack_count nf_conntrack_max nf_conntrack_tcp_be_liberal
		nf_conntrack_tcp_loose nf_conntrack_tcp_timeout_established`)
	var err error
	if text == nil {
		err = errors.New("/proc/sys/net cannot be read")
	}
	c.save(host.SysctlFile, text, err)
}
