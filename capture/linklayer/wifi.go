package linklayer

import (
	"slices"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"

	"synpath/capture/packet"
)

// wifiSender is what Wi-Fi numbers its frames by.
type wifiSender struct {
	transmitter, receiver packet.MAC
	class                 uint8
}

func (d *Decoder) radiotap(frame []byte) (layers.EthernetType, []byte) {
	var header layers.RadioTap
	// gopacket moves bytes to take out padding, so it gets a copy.
	if header.DecodeFromBytes(slices.Clone(frame), gopacket.NilDecodeFeedback) != nil {
		return 0, nil
	}
	flags := header.RadioTapValues[0].Flags
	if flags.BadFCS() {
		return 0, nil
	}
	return d.wifi(frame[header.Length:], flags.Datapad())
}

// wifi reads a data frame. Of several packets that are joined in one frame (A-MSDU), it reads the first.
func (d *Decoder) wifi(frame []byte, padded bool) (layers.EthernetType, []byte) {
	const (
		joinedFlag        = 0x80 // in the first byte of the QoS field
		subframeHeaderLen = 14
		cipherHeaderLen   = 8 // of CCMP and TKIP
	)
	var header layers.Dot11
	if header.DecodeFromBytes(frame, gopacket.NilDecodeFeedback) != nil || header.Type.MainType() != layers.Dot11TypeData ||
		header.FragmentNumber > 0 || d.isRepeat(&header) {
		return 0, nil
	}
	d.link.SrcMAC, d.link.DstMAC = wifiAddresses(&header)
	at, qosAt := len(header.Contents), 24+len(header.Address4)
	if padded {
		at = (at + 3) &^ 3
	}
	if header.QOS != nil && frame[qosAt]&joinedFlag != 0 {
		at += subframeHeaderLen
	}
	etherType, payload := snap(frame[min(at, len(frame)):])
	if etherType == 0 && header.Flags.WEP() {
		// Some drivers decrypt a frame, and leave its flag and the cipher's header.
		if etherType, payload = snap(frame[min(at+cipherHeaderLen, len(frame)):]); etherType == 0 {
			d.Encrypted++
		}
	}
	return etherType, payload
}

// isRepeat reports whether the radio sent a frame again that was captured already. That is no retransmission by TCP.
func (d *Decoder) isRepeat(header *layers.Dot11) bool {
	const mostSenders = 1 << 16
	sender := wifiSender{transmitter: packet.MAC(header.Address2), receiver: packet.MAC(header.Address1)}
	if header.QOS != nil {
		sender.class = header.QOS.TID
	}
	if d.lastSequence == nil || len(d.lastSequence) > mostSenders {
		d.lastSequence = map[wifiSender]uint16{}
	}
	last, known := d.lastSequence[sender]
	d.lastSequence[sender] = header.SequenceNumber
	return header.Flags.Retry() && known && last == header.SequenceNumber
}

// wifiAddresses returns the MACs that the frame would have on Ethernet.
func wifiAddresses(header *layers.Dot11) (src, dst packet.MAC) {
	switch toAP, fromAP := header.Flags.ToDS(), header.Flags.FromDS(); {
	case toAP && fromAP:
		return packet.MAC(header.Address4), packet.MAC(header.Address3)
	case toAP:
		return packet.MAC(header.Address2), packet.MAC(header.Address3)
	case fromAP:
		return packet.MAC(header.Address3), packet.MAC(header.Address1)
	}
	return packet.MAC(header.Address2), packet.MAC(header.Address1)
}

func snap(b []byte) (layers.EthernetType, []byte) {
	const snapSAP = 0xaa
	var llc layers.LLC
	var header layers.SNAP
	if llc.DecodeFromBytes(b, gopacket.NilDecodeFeedback) != nil || llc.DSAP != snapSAP || llc.SSAP != snapSAP ||
		header.DecodeFromBytes(llc.Payload, gopacket.NilDecodeFeedback) != nil {
		return 0, nil
	}
	return header.Type, header.Payload
}
