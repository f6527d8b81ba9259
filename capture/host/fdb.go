package host

import (
	"errors"
	"net/netip"

	"synpath/capture/packet"
)

// FDBEntry is an entry of a bridge's or a VXLAN device's forwarding database.
type FDBEntry struct {
	// MAC is zero in the entry that a VXLAN device uses for every MAC that it does not know.
	MAC packet.MAC
	// Iface is the bridge's port, or the VXLAN device.
	Iface string
	// Bridge is empty in a device's own entry.
	Bridge string
	// Remote is the tunnel's far end, in a VXLAN device's own entry.
	Remote netip.Addr
	// State is "permanent", "static", or "" for an entry that was learned.
	State string
}

type jsonFDBEntry struct {
	MAC, IfName, Master, State string
	Dst                        netip.Addr
}

func parseFDB(text string) ([]FDBEntry, error) {
	return parseList(text, func(j *jsonFDBEntry) (FDBEntry, error) {
		if j.MAC == "" || j.IfName == "" {
			return FDBEntry{}, errors.New("an entry has no MAC or no link")
		}
		return FDBEntry{MAC: parseMAC(j.MAC), Iface: j.IfName, Bridge: j.Master, Remote: j.Dst, State: j.State}, nil
	})
}

// TunnelEnds returns the far ends to which a VXLAN device sends a frame for a MAC.
func (s *State) TunnelEnds(iface string, mac packet.MAC) (ends []netip.Addr) {
	for _, wanted := range []packet.MAC{mac, {}} {
		for i := 0; s != nil && i < len(s.FDB); i++ {
			if entry := &s.FDB[i]; entry.Iface == iface && entry.MAC == wanted && entry.Remote.IsValid() {
				ends = append(ends, entry.Remote)
			}
		}
		if ends != nil {
			break
		}
	}
	return ends
}

// JoinsSegment reports whether the link is up, and takes part in a layer-2 network under its own MAC.
func (l *Link) JoinsSegment() bool {
	isUp, leadsNowhere := !l.Down && !l.NoCarrier, l.Loopback || l.Kind == "dummy"
	return isUp && !leadsNowhere && l.MAC != packet.MAC{} && l.Master == "" && len(l.Addrs) > 0
}
