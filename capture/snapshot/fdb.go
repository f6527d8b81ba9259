//go:build linux

package snapshot

import (
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// listFDB returns what `bridge -j fdb` would print, less the multicast addresses.
func (names linkNames) listFDB() ([]byte, error) {
	entries, err := untilConsistent(func() ([]netlink.Neigh, error) { return netlink.NeighList(0, unix.AF_BRIDGE) })
	var all jsonArray
	for _, entry := range entries {
		if len(entry.HardwareAddr) != 6 || entry.HardwareAddr[0]&1 != 0 {
			continue
		}
		o := jsonObject{"ifname": names.of(entry.LinkIndex), "state": ""}
		o.setMAC("mac", entry.HardwareAddr)
		o.setAddr("dst", entry.IP)
		names.setLink(o, "master", entry.MasterIndex)
		o.set(entry.State&netlink.NUD_NOARP != 0, "state", "static")
		o.set(entry.State&netlink.NUD_PERMANENT != 0, "state", "permanent")
		all.add(o)
	}
	return all.finish(), err
}
