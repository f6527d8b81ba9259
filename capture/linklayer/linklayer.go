// Package linklayer reads the link layers of routers, Wi-Fi and BSD firewalls, which the fast decoder in package packet
// leaves out. It stands apart so that the agent does not carry gopacket.
package linklayer

import (
	"bytes"
	"encoding/binary"
	"fmt"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"

	"synpath/capture"
	"synpath/capture/packet"
)

// The link types that this package reads.
const (
	PPP              packet.LinkType = 9
	PPPInHDLC        packet.LinkType = 50
	PPPoE            packet.LinkType = 51
	CiscoHDLC        packet.LinkType = 104
	WiFi             packet.LinkType = 105
	Enc              packet.LinkType = 109
	PFLog            packet.LinkType = 117
	Radiotap         packet.LinkType = 127
	PPPWithDirection packet.LinkType = 204
	IPoIB            packet.LinkType = 242
)

// Supported reports whether a Decoder reads frames of this type.
func Supported(link packet.LinkType) bool {
	switch link {
	case PPP, PPPInHDLC, PPPoE, CiscoHDLC, WiFi, Enc, PFLog, Radiotap, PPPWithDirection, IPoIB:
		return true
	}
	return false
}

// Decoder reads the frames of one interface, in order. The zero value is ready to use.
type Decoder struct {
	// Blocked is set if the last frame is one that pf logged as it blocked it.
	Blocked *capture.KernelLog
	// Encrypted counts the Wi-Fi frames whose payload cannot be read.
	Encrypted int64

	link         packet.Link
	lastSequence map[wifiSender]uint16
	blockLogs    map[capture.KernelLog]*capture.KernelLog
}

// Decode is packet.Decoder.Decode for a Supported link type.
func (d *Decoder) Decode(into *packet.Decoder, link packet.LinkType, frame []byte, wireLen int) *packet.Packet {
	d.link, d.Blocked = packet.Link{}, nil
	etherType, payload := d.unwrap(link, frame)
	return into.DecodePayload(d.link, uint16(etherType), frame, len(frame)-len(payload), wireLen)
}

// unwrap returns the end of the frame that follows its link headers, and what that holds, or 0 if it cannot be read.
func (d *Decoder) unwrap(link packet.LinkType, frame []byte) (layers.EthernetType, []byte) {
	const (
		encHeaderLen   = 12 // address family, SPI and flags
		ipoibPrefixLen = 40 // InfiniBand's routing header, or padding in its place
		ciscoUnicast   = 0x0f
		ciscoBroadcast = 0x8f
	)
	switch {
	case len(frame) == 0:
	case link == CiscoHDLC, link == PPPInHDLC && (frame[0] == ciscoUnicast || frame[0] == ciscoBroadcast):
		return typeAt(frame, 2, 4)
	case link == PPP, link == PPPInHDLC:
		return ppp(frame)
	case link == PPPWithDirection:
		if d.link.Dir = packet.In; frame[0] != 0 {
			d.link.Dir = packet.Out
		}
		return ppp(frame[1:])
	case link == PPPoE:
		return layers.EthernetTypePPPoESession, frame
	case link == IPoIB:
		return typeAt(frame, ipoibPrefixLen, ipoibPrefixLen+4)
	case link == Enc && len(frame) > encHeaderLen:
		return anyIP, frame[encHeaderLen:]
	case link == PFLog:
		return d.pflog(frame)
	case link == WiFi:
		return d.wifi(frame, false)
	case link == Radiotap:
		return d.radiotap(frame)
	}
	return 0, nil
}

// anyIP stands for both versions of IP, since the decoder goes by the version in the packet.
const anyIP = layers.EthernetTypeIPv4

// typeAt reads a header of a fixed length that holds an EtherType.
func typeAt(frame []byte, at, headerLen int) (layers.EthernetType, []byte) {
	if len(frame) < headerLen {
		return 0, nil
	}
	return layers.EthernetType(binary.BigEndian.Uint16(frame[at:])), frame[headerLen:]
}

func ppp(frame []byte) (layers.EthernetType, []byte) {
	decoded := gopacket.NewPacket(frame, layers.LayerTypePPP, gopacket.DecodeOptions{Lazy: true, NoCopy: true})
	header, ok := decoded.LinkLayer().(*layers.PPP)
	switch {
	case !ok:
	case header.PPPType == layers.PPPTypeIPv4 || header.PPPType == layers.PPPTypeIPv6:
		return anyIP, header.Payload
	case header.PPPType == layers.PPPTypeMPLSUnicast:
		return layers.EthernetTypeMPLSUnicast, header.Payload
	}
	return 0, nil
}

func (d *Decoder) pflog(frame []byte) (layers.EthernetType, []byte) {
	const actionBlock = 1
	var header layers.PFLog
	if header.DecodeFromBytes(frame, gopacket.NilDecodeFeedback) != nil {
		return 0, nil
	}
	d.link.IfName, _, _ = bytes.Cut(header.IFName, []byte{0})
	var log capture.KernelLog
	switch header.Direction {
	case layers.PFDirectionIn:
		d.link.Dir, log.In = packet.In, string(d.link.IfName)
	case layers.PFDirectionOut:
		d.link.Dir, log.Out = packet.Out, string(d.link.IfName)
	}
	if header.Action == actionBlock {
		log.Prefix, log.Verdict = fmt.Sprintf("pf rule %d: block", int32(header.RuleNum)), "drop"
		if d.blockLogs == nil {
			d.blockLogs = map[capture.KernelLog]*capture.KernelLog{}
		}
		if d.blockLogs[log] == nil {
			d.blockLogs[log] = new(log)
		}
		d.Blocked = d.blockLogs[log]
	}
	return anyIP, header.Payload
}
