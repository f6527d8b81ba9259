//go:build linux

package snapshot

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path"
	"strconv"
	"strings"

	"synpath/capture/host"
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
	all, err := os.ReadFile("/proc/net/snmp")
	for _, name := range []string{"netstat", "snmp6", "stat/nf_conntrack", "xfrm_stat"} {
		content, readErr := os.ReadFile("/proc/net/" + name)
		all, err = append(all, content...), errors.Join(err, ignoreMissing(readErr))
	}
	c.save(host.CountersFile, all, err)
}

func saveIPVS(_ context.Context, c *collection) {
	if table, err := os.ReadFile("/proc/net/ip_vs"); !errors.Is(err, fs.ErrNotExist) {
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
		neigh/default/gc_thresh3 tcp_mtu_probing tcp_syncookies tcp_tw_recycle vs/conn_reuse_mode vs/conntrack`)
	readEachLink("net/ipv4/conf", `accept_local arp_announce arp_ignore forwarding proxy_arp route_localnet rp_filter
		src_valid_mark`)
	readEachLink("net/ipv6/conf", "disable_ipv6 force_forwarding forwarding mtu use_tempaddr")
	read("net/netfilter", `nf_conntrack_checksum nf_conntrack_count nf_conntrack_max nf_conntrack_tcp_be_liberal
		nf_conntrack_tcp_loose`)
	var err error
	if text == nil {
		err = errors.New("/proc/sys/net cannot be read")
	}
	c.save(host.SysctlFile, text, err)
}

// saveListeners writes what ss -lntu would, but for the backlog's limit and whether an IPv6 socket refuses IPv4.
func saveListeners(ctx context.Context, c *collection) {
	const listening, unconnected = "0A", "07"
	text := []byte("Netid State  Recv-Q Send-Q Local Address:Port Peer Address:Port\n")
	var err error
	for _, table := range []string{"tcp", "tcp6", "udp", "udp6"} {
		proto, wanted, state := table[:3], listening, "LISTEN"
		if proto == "udp" {
			wanted, state = unconnected, "UNCONN"
		}
		err = errors.Join(err, ignoreMissing(scanLines(ctx, "/proc/net/"+table, func(line string) bool {
			fields := strings.Fields(line)
			if len(fields) < 5 || fields[0] == "sl" {
				return true
			}
			if fields[3] != wanted {
				return proto == "udp" // TCP's listeners come first, and a million connections may follow.
			}
			_, queue, _ := strings.Cut(fields[4], ":")
			queued, _ := strconv.ParseUint(queue, 16, 32)
			local, peer := socketAddress(fields[1]), socketAddress(fields[2])
			text = fmt.Appendf(text, "%-5s %-6s %-6d 0      %s %s\n", proto, state, queued, local, peer)
			return true
		})))
	}
	c.save(host.ListenersFile, text, err)
}

// ParseProcAddress reads a socket's end in /proc/net, such as 0100007F:0050, whose words are in the machine's byte order.
func ParseProcAddress(text string) netip.AddrPort {
	addrText, portText, _ := strings.Cut(text, ":")
	octets, _ := hex.DecodeString(addrText)
	for word := octets; len(word) >= 4; word = word[4:] {
		nativeEndian.PutUint32(word, binary.BigEndian.Uint32(word))
	}
	addr, _ := netip.AddrFromSlice(octets)
	port, _ := strconv.ParseUint(portText, 16, 16)
	return netip.AddrPortFrom(addr, uint16(port))
}

// socketAddress writes a socket's end in /proc/net as ss does.
func socketAddress(text string) string {
	end, port := ParseProcAddress(text), "*"
	if end.Port() != 0 {
		port = strconv.Itoa(int(end.Port()))
	}
	switch addr := end.Addr(); {
	case addr == netip.IPv6Unspecified():
		return "*:" + port
	case addr.Is6():
		return "[" + addr.String() + "]:" + port
	default:
		return addr.String() + ":" + port
	}
}
