package live

import (
	"strings"

	"golang.org/x/net/bpf"
)

// assembler writes classic BPF with named jumps. A label belongs to the tunnel level that marks it: "inner NAME" is
// the next level's, and a name that a level lacks is the last level's.
type assembler struct {
	program []bpf.Instruction
	level   int
	labels  map[label]int
	jumps   []pendingJump
}

type label struct {
	name  string
	level int
}

type pendingJump struct {
	at int
	to label
}

// save keeps A until the next advance.
var save = bpf.StoreScratch{}

func load(offset uint32, size int) bpf.Instruction { return bpf.LoadIndirect{Off: offset, Size: size} }

func alu(op bpf.ALUOp, value uint32) bpf.Instruction { return bpf.ALUOpConstant{Op: op, Val: value} }

func (a *assembler) emit(instructions ...bpf.Instruction) {
	a.program = append(a.program, instructions...)
}

// advance adds A to X, and restores the saved A.
func (a *assembler) advance() { a.emit(bpf.ALUOpX{Op: bpf.ALUOpAdd}, bpf.TAX{}, bpf.LoadScratch{}) }

func (a *assembler) mark(names ...string) {
	for _, name := range names {
		a.labels[label{name, a.level}] = len(a.program)
	}
}

func (a *assembler) jump(name string) {
	to := label{name, a.level}
	if inner, ok := strings.CutPrefix(name, "inner "); ok {
		to = label{inner, a.level + 1}
	}
	a.jumps = append(a.jumps, pendingJump{len(a.program), to})
	a.emit(nil)
}

// ifAny jumps if A is one of the values. A conditional jump reaches 255 instructions at most, so it skips a plain one.
func (a *assembler) ifAny(name string, values ...uint32) {
	for _, value := range values {
		a.emit(bpf.JumpIf{Cond: bpf.JumpEqual, Val: value, SkipFalse: 1})
		a.jump(name)
	}
}

func (a *assembler) ifBits(name string, mask uint32) {
	a.emit(bpf.JumpIf{Cond: bpf.JumpBitsSet, Val: mask, SkipFalse: 1})
	a.jump(name)
}

func (a *assembler) link() []bpf.Instruction {
	for _, jump := range a.jumps {
		target, ok := a.labels[jump.to]
		if !ok {
			target = a.labels[label{jump.to.name, a.level}]
		}
		a.program[jump.at] = bpf.Jump{Skip: uint32(target - jump.at - 1)}
	}
	return a.program
}
