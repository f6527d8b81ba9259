package firewall

import (
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"synpath/capture/packet"
)

// operand is an nftables expression that reads the packet.
type operand struct {
	field
	kind   datatype
	domain *valueRange // the numbers that a generator or a hash gives
}

func opaque() operand { return operand{field: unknownField, kind: opaqueType} }

// nftOperands compiles an expression, or each part of a concatenation. It returns at least one.
func nftOperands(expr gjson.Result) (fields []field, operands []operand) {
	parts := []gjson.Result{expr}
	if kind, body := soleMember(expr); kind == "concat" && len(body.Array()) > 0 {
		parts = body.Array()
	}
	for _, part := range parts {
		o := nftOperand(part, numberType)
		fields, operands = append(fields, o.field), append(operands, o)
	}
	return fields, operands
}

// nftOperand compiles an expression. If that is a constant, it is of the given type.
func nftOperand(expr gjson.Result, constants datatype) operand {
	switch kind, body := soleMember(expr); kind {
	case "":
		if s, ok := nftConstant(expr, constants); ok && s.isPoint() {
			return operand{field: constant(fieldValue{value: s.first}), kind: constants}
		}
	case "payload":
		return payloadOperand(body.Get("protocol").Str, body.Get("field").Str)
	case "meta":
		return metaOperand(body.Get("key").Str)
	case "ct":
		return connOperand(body)
	case "fib":
		return fibOperand(body)
	case "&", "|", "^", "<<", ">>":
		return bitOperand(kind, body.Array(), constants)
	case "numgen", "jhash", "symhash":
		o := operand{field: unknownField}
		if offset, mod := body.Get("offset").Uint(), body.Get("mod").Uint(); mod > 0 {
			domain := numbers(offset, offset+mod-1)
			if o.domain = &domain; mod == 1 {
				o.field = constant(number(offset))
			}
		}
		return o
	case "exthdr":
		if !body.Get("field").Exists() {
			return operand{field: when(isIPv6, constant(fieldValue{}))}
		}
		return operand{field: constant(absent)}
	}
	return opaque()
}

func bitOperand(op string, args []gjson.Result, constants datatype) operand {
	if len(args) < 2 {
		return opaque()
	}
	result := nftOperand(args[0], constants)
	if result.kind == nameType || result.kind == opaqueType {
		return operand{field: when(undecidable(result.field), unknownField), kind: opaqueType}
	}
	for _, arg := range args[1:] {
		left, right := result.field, nftOperand(arg, result.kind).field
		result.field = func(w *walker, s *packetState) fieldValue { return combine(op, left(w, s), right(w, s)) }
	}
	result.domain = nil
	return result
}

func combine(op string, a, b fieldValue) fieldValue {
	switch {
	case a.absent || b.absent:
		return absent
	case op == "&":
		return a.and(b)
	case op == "|":
		return a.or(b)
	case op == "^":
		return a.xor(b)
	case b.unknownBits != 0 || b.lo > 31 || a.hi != 0:
		return unknown
	case op == "<<":
		return a.shift(int(b.lo))
	}
	return a.shift(-int(b.lo))
}

func payloadOperand(header, name string) operand {
	o := opaque()
	switch header + " " + name {
	case "ip saddr", "ip6 saddr":
		o = operand{field: srcAddr, kind: addrType}
	case "ip daddr", "ip6 daddr":
		o = operand{field: dstAddr, kind: addrType}
	case "ip protocol", "ip6 nexthdr":
		o = operand{field: protocol, kind: protoType}
	case "ip ttl", "ip6 hoplimit":
		o = operand{field: ttl}
	case "ip length":
		o = operand{field: ipLength}
	case "ip6 length":
		o = operand{field: func(w *walker, _ *packetState) fieldValue { return nonZero(max(w.Length, 40) - 40) }}
	case "ip version", "ip6 version":
		o = operand{field: byVersion(4, 6)}
	case "ip frag-off":
		const dontFragment = 0x4000
		o = operand{field: constant(flag(dontFragment, maybe))}
	case "tcp sport", "udp sport", "sctp sport", "udplite sport", "dccp sport", "th sport":
		o = operand{field: srcPort, kind: portType}
	case "tcp dport", "udp dport", "sctp dport", "udplite dport", "dccp dport", "th dport":
		o = operand{field: dstPort, kind: portType}
	case "tcp flags":
		o = operand{field: tcpFlags, kind: tcpFlagType}
	case "icmp type":
		o = operand{field: icmpType, kind: icmpTypeType}
	case "icmp code":
		o = operand{field: icmpCode, kind: icmpCodeType}
	case "icmpv6 type":
		o = operand{field: icmpType, kind: icmpv6TypeType}
	case "icmpv6 code":
		o = operand{field: icmpCode, kind: icmpv6CodeType}
	case "ether saddr":
		o = operand{field: srcMAC, kind: macType}
	case "ether type":
		o = metaOperand("protocol")
	}
	if has := hasHeader(header); has != nil {
		o.field = when(has, o.field)
	}
	return o
}

// hasHeader returns the test that nft puts ahead of a header's field, and leaves out of its listing.
func hasHeader(header string) matcher {
	switch header {
	case "ip":
		return isIPv4
	case "ip6":
		return isIPv6
	case "arp":
		return always(no)
	case "icmpv6":
		return isProto(packet.ProtoICMPv6)
	}
	if proto, ok := symbols()[protoType][header]; ok {
		return isProto(uint8(proto))
	}
	return nil
}

func metaOperand(key string) operand {
	switch key {
	case "mark":
		return operand{field: skbMark}
	case "l4proto":
		return operand{field: protocol, kind: protoType}
	case "nfproto":
		return operand{field: byVersion(2, 10), kind: familyType}
	case "protocol":
		return operand{field: byVersion(0x0800, 0x86dd), kind: etherType}
	case "iif", "iifname":
		return operand{field: inName, kind: nameType}
	case "oif", "oifname":
		return operand{field: outName, kind: nameType}
	case "ibrname", "ibriport":
		return operand{field: bridgeName(inName, func(s *packetState) string { return s.in }), kind: nameType}
	case "obrname", "obriport":
		return operand{field: bridgeName(outName, func(s *packetState) string { return s.out }), kind: nameType}
	case "pkttype":
		return operand{field: packetType, kind: packetTypeType}
	case "length":
		// Below IP, the length may take in the frame's header or padding.
		return operand{field: func(w *walker, s *packetState) fieldValue {
			if w.atPort || w.hook >= Ingress {
				return unknown
			}
			return ipLength(w, s)
		}}
	}
	return opaque()
}

func bridgeName(port field, bridge func(*packetState) string) field {
	return func(w *walker, s *packetState) fieldValue {
		if port(w, s) == (fieldValue{}) {
			return unknown // kernels differ
		}
		return nameField(bridge(s))
	}
}

func connOperand(body gjson.Result) operand {
	key, reply := body.Get("key").Str, body.Get("dir").Str == "reply"
	family, name, hasFamily := strings.Cut(key, " ")
	if !hasFamily {
		family, name = body.Get("family").Str, key
	}
	o := opaque()
	switch name {
	case "state":
		return operand{field: connState, kind: connStateType}
	case "status":
		o = operand{field: connStatus, kind: connStatusType}
	case "mark":
		o = operand{field: connMark}
	case "zone":
		o = operand{field: zoneField(body)}
	case "direction":
		o = operand{field: connDirection, kind: directionType}
	case "protocol":
		o = metaOperand("l4proto")
	case "l3proto":
		o = metaOperand("nfproto")
	case "saddr", "daddr":
		o = operand{field: tupleAddr(reply, name == "daddr"), kind: addrType}
		if has := hasHeader(family); has != nil {
			// In an inet table, some kernels compare part of the other version's address.
			o.field = when(either(has, always(maybe)), o.field)
		}
	case "proto-src", "proto-dst":
		o = operand{field: tuplePort(reply, name == "proto-dst"), kind: portType}
	}
	o.field = when(hasConn, o.field)
	return o
}

func fibOperand(body gjson.Result) operand {
	flags := words(body.Get("flags"))
	q := fibQuery{
		ofDst: slices.Contains(flags, "daddr"), withMark: slices.Contains(flags, "mark"),
		onIn: slices.Contains(flags, "iif"), onOut: slices.Contains(flags, "oif"),
	}
	switch body.Get("result").Str {
	case "type":
		return operand{field: q.routeType, kind: addrTypeType}
	case "oif", "oifname", "check":
		return operand{field: q.routeIface, kind: nameType}
	}
	return opaque()
}
