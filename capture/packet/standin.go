package packet

// StandInSeq marks a Header whose Seq and Ack count from a made-up number, as they must for Wireshark's packet list.
// They serve to match packets, and are never shown.
const StandInSeq Fields = 1 << 15
