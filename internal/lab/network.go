package lab

import (
	"fmt"
	"os/exec"
	"strings"
)

// Cable joins two hosts with a veth pair, and brings both ends up.
func Cable(a *Host, aNIC string, b *Host, bNIC string) {
	a.lab.t.Helper()
	// Only a's network namespace is entered, so that b's namespace file can still be opened.
	a.Do(func() error {
		cmd := exec.Command("/usr/bin/env", "ip", "link", "add", aNIC, "up", "type", "veth",
			"peer", "name", bNIC, "netns", b.NetNS())
		cmd.Env = a.lab.environment()
		if output, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("cable %s to %s: %w: %s", aNIC, b.Name, err, output)
		}
		return nil
	})
	b.Shf("ip link set %s up", bNIC)
}

// Address gives an interface addresses, each with its prefix length.
func (h *Host) Address(nic string, prefixes ...string) {
	h.lab.t.Helper()
	for _, prefix := range prefixes {
		h.Shf("ip addr add %s dev %s", prefix, nic)
		if h.IP == "" {
			h.IP, _, _ = strings.Cut(prefix, "/")
		}
	}
}

// Gateway sets the default route of the address's family.
func (h *Host) Gateway(address string) {
	h.lab.t.Helper()
	h.Shf("ip route replace default via %s", address)
}

// Pod adds a named network namespace (as in `ip netns`) that has only a loopback interface. It shares the host's
// files and processes.
func (h *Host) Pod(name string) *Host {
	h.lab.t.Helper()
	h.Shf("ip netns add %s", name)
	pod := &Host{Name: name, machine: h.machine, pod: name}
	pod.Sh(resetNetwork)
	return pod
}

// A Bridge is a Linux bridge on a host.
type Bridge struct {
	Host *Host
	Name string

	ports int
}

// Bridge adds a bridge. Where br_netfilter is loaded, what it carries passes the host's firewall.
func (h *Host) Bridge(name string, prefixes ...string) *Bridge {
	h.lab.t.Helper()
	h.Shf("ip link add %s up type bridge mcast_snooping 0", name)
	h.Address(name, prefixes...)
	return &Bridge{Host: h, Name: name}
}

// Switch starts a host that is a plain switch: one bridge, br0, that filters nothing.
func (l *Lab) Switch(name string) *Bridge {
	l.t.Helper()
	h := l.Host(name)
	h.Sh("sysctl -qew net.bridge.bridge-nf-call-iptables=0 net.bridge.bridge-nf-call-ip6tables=0")
	return h.Bridge("br0")
}

// Plug cables a new interface of h to the bridge, and returns the name of the port: br0p1, br0p2 and so on.
func (b *Bridge) Plug(h *Host, nic string, prefixes ...string) string {
	h.lab.t.Helper()
	b.ports++
	port := fmt.Sprintf("%sp%d", b.Name, b.ports)
	b.PlugAt(port, h, nic, prefixes...)
	return port
}

// PlugAt is Plug with a name for the port.
func (b *Bridge) PlugAt(port string, h *Host, nic string, prefixes ...string) {
	h.lab.t.Helper()
	Cable(b.Host, port, h, nic)
	b.Host.Shf("ip link set %s master %s", port, b.Name)
	h.Address(nic, prefixes...)
	// The kernel tells the bridge of a new carrier up to a second late, unless a program reads the link's state.
	b.Host.Await(fmt.Sprintf("ip link show %s; ip link show %s; grep -qx 3 /sys/class/net/%[1]s/brport/state", port, b.Name))
}
