package drops

import (
	"slices"
	"unsafe"

	"github.com/cilium/ebpf/asm"
)

// record is what the program queues for a drop. It builds it at the top of its stack.
type record struct {
	time       uint64 // on the monotonic clock
	reason     uint64
	namespace  uint64
	iface, in  uint64
	routeIface uint64
	length     uint64   // how much of headers is the packet's, if less than all
	location   uint64   // the address of the code that dropped it
	function   [48]byte // its name
	// headers have room for IPv6 and TCP in Geneve over IPv6.
	headers [224]byte
}

const (
	recordAt  = -int16(unsafe.Sizeof(record{}))
	scratchAt = recordAt - 8

	// The registers that calls leave alone.
	skb     = asm.R6
	object  = asm.R7 // the device, route or socket that is being read
	network = asm.R8 // the offset of the IP header
)

// read loads a field of the structure at base into R0. A bad pointer gives 0.
func read(base asm.Register, f field) asm.Instructions {
	return asm.Instructions{
		asm.Mov.Reg(asm.R3, base), asm.Add.Imm(asm.R3, f.offset), asm.Mov.Imm(asm.R2, f.size),
		asm.Mov.Reg(asm.R1, asm.RFP), asm.Add.Imm(asm.R1, int32(scratchAt)), asm.FnProbeReadKernel.Call(),
		asm.LoadMem(asm.R0, asm.RFP, scratchAt, map[int32]asm.Size{2: asm.Half, 4: asm.Word, 8: asm.DWord}[f.size]),
	}
}

// store puts R0 in a field of the record.
func store(offset uintptr) asm.Instructions {
	return asm.Instructions{asm.StoreMem(asm.RFP, recordAt+int16(offset), asm.R0, asm.DWord)}
}

func steps(instructions ...asm.Instruction) asm.Instructions { return instructions }

// program is for the raw tracepoint kfree_skb(skb, location, reason). It queues IP packets. Those of other
// namespaces have a queue of their own, so that a flood in one pod cannot push the host's out.
func (l *layout) program(ownQueue, innerQueue, format int, namespace uint32) asm.Instructions {
	const ipv4, ipv6 = 0x0800, 0x86dd
	var r record
	return slices.Concat(
		steps(asm.LoadMem(skb, asm.R1, 0, asm.DWord), asm.LoadMem(asm.R0, asm.R1, 16, asm.DWord), asm.Mov.Reg32(asm.R0, asm.R0),
			asm.JLT.Imm(asm.R0, int32(l.unspecified), "exit")),
		store(unsafe.Offsetof(r.reason)),
		steps(asm.LoadMem(asm.R0, asm.R1, 8, asm.DWord)), store(unsafe.Offsetof(r.location)),
		read(skb, l.skbProtocol),
		steps(asm.HostTo(asm.BE, asm.R0, asm.Half), asm.JEq.Imm(asm.R0, ipv4, "ip"), asm.JNE.Imm(asm.R0, ipv6, "exit"),
			asm.Mov.Imm(asm.R0, 0).WithSymbol("ip")),
		store(unsafe.Offsetof(r.routeIface)),
		l.findNamespace(),
		steps(asm.JEq.Imm(asm.R0, 0, "exit").WithSymbol("found")), store(unsafe.Offsetof(r.namespace)),
		read(skb, l.skbIn), store(unsafe.Offsetof(r.in)),
		steps(asm.FnKtimeGetNs.Call()), store(unsafe.Offsetof(r.time)),
		l.copyHeaders(),
		l.nameFunction(format),
		steps(asm.Mov.Reg(asm.R2, asm.RFP).WithSymbol("queue"), asm.Add.Imm(asm.R2, int32(recordAt)), asm.Mov.Imm(asm.R3, 0),
			asm.LoadMem(asm.R0, asm.R2, int16(unsafe.Offsetof(r.namespace)), asm.DWord),
			asm.JEq.Imm32(asm.R0, int32(namespace), "own"),
			asm.LoadMapPtr(asm.R1, innerQueue), asm.FnMapPushElem.Call(), asm.Ja.Label("exit"),
			asm.LoadMapPtr(asm.R1, ownQueue).WithSymbol("own"), asm.FnMapPushElem.Call(),
			asm.Mov.Imm(asm.R0, 0).WithSymbol("exit"), asm.Return()),
	)
}

// findNamespace leaves the inode of the packet's namespace in R0. A packet has no device before it is sent or once it
// has reached TCP, and its socket may be that of a pod that it has left, so the order matters.
func (l *layout) findNamespace() asm.Instructions {
	var r record
	ofDevice := func(index uintptr) asm.Instructions {
		return slices.Concat(steps(asm.Mov.Reg(object, asm.R0)), read(object, l.devIndex), store(index),
			read(object, l.devNet), read(asm.R0, l.netInode), steps(asm.JNE.Imm(asm.R0, 0, "found")))
	}
	return slices.Concat(
		read(skb, l.skbDev), ofDevice(unsafe.Offsetof(r.iface)),
		read(skb, l.skbRoute), steps(asm.And.Imm(asm.R0, ^1)), // the lowest bit is a flag
		read(asm.R0, l.routeDev), ofDevice(unsafe.Offsetof(r.routeIface)),
		read(skb, l.skbSocket), read(asm.R0, l.socketNet), read(asm.R0, l.netInode),
	)
}

// nameFunction has the kernel print the location's name, which is quicker than reading /proc/kallsyms. Netfilter's drops
// are spared that work: they come in floods, and always from the same function.
func (l *layout) nameFunction(format int) asm.Instructions {
	var r record
	at := func(offset uintptr) int16 { return recordAt + int16(offset) }
	function := at(unsafe.Offsetof(r.function))
	clearName := steps(asm.Mov.Imm(asm.R0, 0))
	for offset := 0; offset < len(r.function); offset += 8 {
		clearName = append(clearName, asm.StoreMem(asm.RFP, function+int16(offset), asm.R0, asm.DWord))
	}
	return append(clearName,
		asm.LoadMem(asm.R0, asm.RFP, at(unsafe.Offsetof(r.reason)), asm.DWord), asm.JEq.Imm(asm.R0, int32(l.netfilter), "queue"),
		asm.Mov.Reg(asm.R1, asm.RFP), asm.Add.Imm(asm.R1, int32(function)), asm.Mov.Imm(asm.R2, int32(len(r.function))),
		asm.LoadMapValue(asm.R3, format, 0),
		asm.Mov.Reg(asm.R4, asm.RFP), asm.Add.Imm(asm.R4, int32(at(unsafe.Offsetof(r.location)))), asm.Mov.Imm(asm.R5, 8),
		asm.FnSnprintf.Call(),
	)
}

func (l *layout) copyHeaders() asm.Instructions {
	var r record
	start := network
	if l.skbHead.size == 4 { // On 32 bits, the tail is a pointer and not an offset.
		start = object
	}
	return slices.Concat(
		read(skb, l.skbNetwork), steps(asm.Mov.Reg(network, asm.R0)),
		read(skb, l.skbHead), steps(asm.Mov.Reg(object, asm.R0), asm.Add.Reg(object, network)),
		read(skb, l.skbTail), steps(asm.Sub.Reg(asm.R0, start), asm.JSLE.Imm(asm.R0, 0, "exit")),
		store(unsafe.Offsetof(r.length)),
		steps(asm.Mov.Reg(asm.R1, asm.RFP), asm.Add.Imm(asm.R1, int32(recordAt)+int32(unsafe.Offsetof(r.headers))),
			asm.Mov.Imm(asm.R2, int32(len(r.headers))), asm.Mov.Reg(asm.R3, object), asm.FnProbeReadKernel.Call()),
	)
}
