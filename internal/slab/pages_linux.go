package slab

import (
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// backAtOnce asks for huge pages where they fit, and for the small pages around them in one call. Both are only advice.
func backAtOnce(memory []byte) {
	const worthwhile, hugePage = 64 << 10, 2 << 20
	if len(memory) < worthwhile {
		return
	}
	_, memory, _ = aligned(memory, os.Getpagesize())
	before, huge, after := aligned(memory, hugePage)
	if len(huge) > 0 {
		_ = unix.Madvise(huge, unix.MADV_HUGEPAGE)
		memory = after
		_ = unix.Madvise(before, unix.MADV_POPULATE_WRITE)
	}
	_ = unix.Madvise(memory, unix.MADV_POPULATE_WRITE)
}

// aligned cuts out the whole pages of that size.
func aligned(memory []byte, size int) (before, whole, after []byte) {
	start := min(int(-uintptr(unsafe.Pointer(unsafe.SliceData(memory)))&uintptr(size-1)), len(memory))
	end := start + (len(memory)-start)&^(size-1)
	return memory[:start], memory[start:end], memory[end:]
}
