package firewall

import (
	"strconv"

	"github.com/tidwall/gjson"

	"synpath/capture/packet"
)

// Zone is a conntrack zone. A packet finds its connection's entry only if it has the entry's zone for its own direction.
// The zero Zone is the default one.
type Zone struct {
	Original, Reply uint16
	Unknown         bool
}

// ID returns the zone's number for one direction.
func (z Zone) ID(reply bool) uint16 {
	if reply {
		return z.Reply
	}
	return z.Original
}

// storeZone sets the zone of the "original" or "reply" direction, or of both. Only the first such rule counts, and only
// ahead of conntrack.
func storeZone(direction string) func(*chainRun, *branch, fieldValue) {
	return func(p *chainRun, br *branch, id fieldValue) {
		if br.tracking != notTrackedYet || br.hasZone {
			return
		}
		br.hasZone, br.zone = true, Zone{Unknown: id.unknownBits != 0}
		if direction != "reply" {
			br.zone.Original = uint16(id.lo)
		}
		if direction != "original" {
			br.zone.Reply = uint16(id.lo)
		}
		p.addEvent(br, Event{Kind: SetZone})
	}
}

// zoneTarget compiles the zone options of iptables' CT target.
func zoneTarget(opts options) []instruction {
	for option, direction := range map[string]string{"--zone": "", "--zone-orig": "original", "--zone-reply": "reply"} {
		if !opts.has(option) {
			continue
		}
		id := skbMark // as in "--zone mark"
		if n, err := strconv.ParseUint(opts.value(option), 10, 16); err == nil {
			id = constant(number(n))
		}
		return []instruction{assign{id, storeZone(direction)}}
	}
	return nil
}

// zoneField is nftables' "ct zone".
func zoneField(body gjson.Result) field {
	direction := body.Get("dir").Str
	return func(w *walker, s *packetState) fieldValue {
		if s.zone.Unknown || s.tracking != tracked {
			return unknown
		}
		return number(s.zone.ID(direction == "reply"))
	}
}

// lookUpEntry makes a later packet a stranger to its connection if it is in another zone. Conntrack calls a SYN-ACK or
// an ICMP reply without an entry INVALID, and starts a new connection for anything else. Neither is translated.
func (w *walker) lookUpEntry(s *packetState) {
	entry, reply := w.Conn.Zone, w.Conn.IsReply
	if entry == nil || entry.Unknown || s.zone.Unknown || s.conn != Established || entry.ID(reply) == s.zone.ID(reply) {
		return
	}
	s.wrongZone, s.dnat, s.snat, s.connMark, s.conn = true, no, no, mark{}, New
	if w.HasICMP || w.isSYNACK() {
		s.conn = Invalid
	}
}

func (w *walker) isSYNACK() bool { return w.TCPFlags&(packet.SYN|packet.ACK) == packet.SYN|packet.ACK }
