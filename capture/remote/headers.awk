# Reads `tcpdump -tt -xx -q`, and cuts each packet after its last header, so that no payload leaves the host. tcpdump
# itself can only cut all packets at one length. It prints "TIME LINK_HEADER_LENGTH WIRE_LENGTH HEX" for each packet.
# Variables: vxlan and dns (UDP ports, with a space on both sides of each), and snap (tcpdump's snapshot length).
# Each function takes a header's offset, and returns the offset at which the payload starts.

function u8(at) { if (at >= have) short = 1; return value[substr(hex, 2 * at + 1, 2)] + 0 }
function u16(at) { return u8(at) * 256 + u8(at + 1) }
function bit(at, mask) { return int(u8(at) / mask) % 2 }
function among(ports, at) { return index(ports, " " u16(at) " ") }

function network(type, at) {
	if (short || ++depth > 16) return at
	if (type == 25944) return network(u16(at + 12), at + 14)                 # Ethernet in a tunnel
	if (type == 33024 || type == 34984) return network(u16(at + 2), at + 4)  # VLAN
	if (type == 34887) return network(bit(at + 2, 1) ? 2048 : type, at + 4)  # MPLS
	if (type == 34916) return network(2048, at + 8)                          # PPPoE
	if (type == 2054) return at + 28                                         # ARP
	if (type != 2048 && type != 34525) return at
	if (int(u8(at) / 16) == 6) return transport(u8(at + 6), at + 40)
	if (int(u8(at) / 16) != 4) return at
	return transport(u16(at + 6) % 8192 ? -1 : u8(at + 9), at + u8(at) % 16 * 4)  # a later fragment is all payload
}

function transport(proto, at,   type) {
	if (short || proto < 0 || ++depth > 16) return at
	if (proto == 6) return at + (quoted && have < at + 13 ? 8 : int(u8(at + 12) / 16) * 4)
	if (proto == 17) return udp(at)
	if (proto == 4 || proto == 41) return network(2048, at)
	if (proto == 47) return network(u16(at + 2), at + 4 * (1 + bit(at, 128) + bit(at, 32) + bit(at, 16)))  # GRE
	if (proto == 0 || proto == 43 || proto == 60) return transport(u8(at), at + 8 + 8 * u8(at + 1))  # IPv6 extensions
	if (proto == 44) return transport(u16(at + 2) >= 8 ? -1 : u8(at), at + 8)
	if (proto != 1 && proto != 58) return at
	type = u8(at)
	if (proto == 58 && (type == 135 || type == 136)) return at + 32  # NDP, with a MAC
	quoted = proto == 58 ? type < 128 : type == 3 || type == 5 || type == 11 || type == 12
	return quoted ? network(2048, at + 8) : at + 8
}

function udp(at) {
	if (u16(at + 4) < 20) return at + 8
	if (u16(at) == 53 || u16(at + 2) == 53) return question(at + 8)
	if (among(vxlan, at + 2) && bit(at + 8, 8)) return network(25944, at + 16)
	if (u16(at + 2) == 6081 && u8(at + 8) < 64) return network(u16(at + 10), at + 16 + u8(at + 8) * 4)  # Geneve
	return among(dns, at) || among(dns, at + 2) ? question(at + 8) : at + 8
}

function question(start,   at) {
	if (u16(start + 4) != 1) return start
	for (at = start + 12; u8(at) > 0; at += u8(at) + 1) if (u8(at) > 63) return start + 12
	return at + 5
}

function wire() {
	if (type == 2054) return link + 28
	if (type == 2048 && u16(link + 2)) return link + u16(link + 2)
	return type == 34525 && u16(link + 4) ? link + 40 + u16(link + 4) : 0
}

# Prints the packet if its headers are all there, or if no more of it will come.
function emit(last,   end) {
	short = depth = quoted = 0
	end = network(type, link)
	if (!last && (short || end > have)) return
	print time, link, wire(), substr(hex, 1, 2 * end)
	fflush()
	time = ""
}

BEGIN { for (i = 0; i < 256; i++) value[sprintf("%02x", i)] = i }

/^\t0x/ {
	if (time == "") next
	for (i = 2; i <= NF; i++) hex = hex $i
	have = length(hex) / 2
	if (have < link + 6) next
	type = u16(link == 20 ? 0 : 14)
	if (have >= snap || wire() && have >= wire()) emit(1)
	else if (have % 64 == 0) emit(0)
	next
}

/^[0-9]+\.[0-9]+ / {
	if (time != "") emit(1)
	time = $1; hex = ""; have = type = 0
	next
}

/^listening on/ { link = /LINUX_SLL2/ ? 20 : 16 }

/^(tcpdump: |listening on|process |[0-9]+ packets? dropped by kernel)/ && !/verbose output|data link type/ {
	printf "@%s tcpdump %s\n", mark, $0 | "cat >&2"
	fflush("cat >&2")
}

END { if (time != "") emit(1) }
