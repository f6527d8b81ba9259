//go:build linux

package snapshot

import (
	"bytes"
	"os"
	"slices"

	"github.com/vishvananda/netlink"

	"synpath/capture/netns"
)

// HostLinks returns the links of a namespace whose other end, or whose parent, is in the host's own.
func HostLinks(namespace *netns.Handle) (names []string) {
	own, err := netns.Open("/proc/self/ns/net")
	if err != nil {
		return nil
	}
	defer own.Close()
	_ = namespace.Do(func() { // The callers have entered it before.
		links, _ := dumpLinks() // If this fails, so does saving the links, which says why.
		hostID, err := netlink.GetNetNsIdByFd(own.FD())
		for _, l := range links {
			if err == nil && hostID >= 0 && l.Attrs().NetNsID == hostID {
				names = append(names, l.Attrs().Name)
			}
		}
	})
	return names
}

// Resolver returns the settings in the resolv.conf that a namespace's programs read. A container may have put anything
// into that file, so all other lines are left out.
func Resolver(entry *netns.Entry) []byte {
	content := netns.EtcOfProcesses(entry.PIDs...)["resolv.conf"]
	if content == nil && entry.Name != "" {
		content = netns.EtcOfName(entry.Name)["resolv.conf"]
	}
	if content == nil {
		content, _ = os.ReadFile("/etc/resolv.conf") // Without the file there are no settings.
	}
	settings := []byte{}
	for line := range bytes.Lines(content) {
		fields := bytes.Fields(line)
		if len(fields) > 1 && slices.Contains([]string{"nameserver", "search", "domain", "options"}, string(fields[0])) {
			settings = append(append(settings, bytes.Join(fields, []byte(" "))...), '\n')
		}
	}
	return settings
}
