package capture

import (
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// preferHugePages spares a large, untouched slab its page faults, which otherwise take a quarter of a big analysis.
func preferHugePages(slab []Sighting) {
	const worthwhile = 4 << 20
	size := len(slab) * int(unsafe.Sizeof(Sighting{}))
	if size < worthwhile {
		return
	}
	bytes := unsafe.Slice((*byte)(unsafe.Pointer(&slab[0])), size)
	unaligned := int(-uintptr(unsafe.Pointer(&slab[0])) & uintptr(os.Getpagesize()-1))
	_ = unix.Madvise(bytes[unaligned:size-os.Getpagesize()], unix.MADV_HUGEPAGE) // only advice
}
