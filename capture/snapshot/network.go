//go:build linux

package snapshot

import (
	"context"
	"errors"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"synpath/capture/host"
)

func saveNetwork(_ context.Context, c *collection) {
	names, links, err := listLinks(c)
	if c.save(host.LinksFile, links, err); err != nil {
		return
	}
	routes, err := listRouting(unix.RTM_GETROUTE, names.route, unix.AF_INET, unix.AF_INET6)
	c.save(host.RoutesFile, routes, err)
	neighbours, err := names.listNeighbours()
	c.save(host.NeighboursFile, neighbours, err)
	fdb, err := names.listFDB()
	c.save(host.FDBFile, fdb, err)
	for name, family := range map[string]byte{host.RulesFile: unix.AF_INET, host.Rules6File: unix.AF_INET6} {
		rules, err := listRouting(unix.RTM_GETRULE, rule, family)
		if noPolicyRouting := errors.Is(err, errors.ErrUnsupported) || errors.Is(err, unix.EAFNOSUPPORT); !noPolicyRouting {
			c.save(name, rules, err)
		}
	}
}

// listNeighbours returns what `ip -j neigh` would print.
func (names linkNames) listNeighbours() ([]byte, error) {
	neighbours, err := untilConsistent(func() ([]netlink.Neigh, error) { return netlink.NeighList(0, netlink.FAMILY_ALL) })
	var all jsonArray
	for _, n := range neighbours {
		state := flagNames(uint32(n.State), "INCOMPLETE", "REACHABLE", "STALE", "DELAY", "PROBE", "FAILED", "", "PERMANENT")
		if addr := attribute(n.IP).addr(); len(state) > 0 && addr.IsValid() {
			o := jsonObject{"dst": addr, "dev": names.of(n.LinkIndex), "state": state}
			o.setMAC("lladdr", n.HardwareAddr)
			all.add(o)
		}
	}
	return all.finish(), err
}
