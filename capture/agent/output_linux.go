package agent

import (
	"io"
	"os"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// output returns standard output. Where that is a pipe, as under sshd, it is enlarged for a flood of packets.
func output() io.Writer {
	const pipeSize = 1 << 20 // takes a block of the ring without waiting for the reader
	if _, err := unix.FcntlInt(uintptr(unix.Stdout), unix.F_SETPIPE_SZ, pipeSize); err != nil {
		return os.Stdout
	}
	// Opened anew, it can be non-blocking without being so for the shell that shares it.
	file, err := os.OpenFile("/proc/self/fd/1", os.O_WRONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return os.Stdout
	}
	conn, err := file.SyscallConn()
	if err != nil {
		return os.Stdout
	}
	return rawPipe{conn}
}

// rawPipe writes without telling the runtime, whose monitor thread would wake and look in every few microseconds.
type rawPipe struct{ conn syscall.RawConn }

func (p rawPipe) Write(b []byte) (written int, err error) {
	var errno syscall.Errno
	err = p.conn.Write(func(fd uintptr) (finished bool) {
		for errno = 0; errno == 0 && written < len(b); {
			var n uintptr
			n, _, errno = unix.RawSyscall(unix.SYS_WRITE, fd, uintptr(unsafe.Pointer(&b[written])), uintptr(len(b)-written))
			if errno == 0 {
				written += int(n)
			}
		}
		return errno != unix.EAGAIN
	})
	if err == nil && errno != 0 {
		err = os.NewSyscallError("write", errno)
	}
	return written, err
}
