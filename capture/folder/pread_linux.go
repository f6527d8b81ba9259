//go:build amd64 || arm64

package folder

import (
	"io"
	"os"
	"runtime"
	"syscall"
	"unsafe"
)

// quickReaderAt reads without telling Go's scheduler. That takes a busy goroutine's processor away during a read from the
// page cache, and handing it back costs a tenth of the read.
func quickReaderAt(file *os.File) io.ReaderAt { return rawFile{file, file.Fd()} }

type rawFile struct {
	file *os.File
	fd   uintptr
}

func (f rawFile) ReadAt(b []byte, offset int64) (int, error) {
	count, _, errno := syscall.RawSyscall6(syscall.SYS_PREAD64, f.fd,
		uintptr(unsafe.Pointer(unsafe.SliceData(b))), uintptr(len(b)), uintptr(offset), 0, 0)
	runtime.KeepAlive(f.file)
	if errno != 0 || int(count) < len(b) {
		return f.file.ReadAt(b, offset)
	}
	return len(b), nil
}
