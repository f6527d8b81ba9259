package snapshot

import (
	"context"
	"os"

	"golang.org/x/sys/unix"
)

// socket is a netlink socket. An answer needs no waiting for: the kernel gives it while it is asked.
type socket int

func openSocket(protocol int) (socket, error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, protocol)
	return socket(fd), os.NewSyscallError("netlink socket", err)
}

func (s socket) send(request []byte) error {
	return os.NewSyscallError("netlink send", unix.Sendto(int(s), request, 0, &unix.SockaddrNetlink{Family: unix.AF_NETLINK}))
}

func (s socket) receive(buffer []byte) ([]byte, error) {
	n, err := unix.Read(int(s), buffer)
	if err != nil {
		return nil, err
	}
	return buffer[:n], nil
}

// await returns once there may be something to receive. Go's poller wakes for every message of a socket that it knows,
// so it gets a copy for only this long.
func (s socket) await(ctx context.Context) {
	fd, err := unix.FcntlInt(uintptr(s), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return
	}
	file := os.NewFile(uintptr(fd), "netlink socket")
	defer file.Close()
	defer context.AfterFunc(ctx, func() { _ = file.Close() })()
	if waiter, err := file.SyscallConn(); err == nil {
		_ = waiter.Read(func(fd uintptr) bool {
			ready, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
			return ready > 0 || err != nil
		})
	}
}

func (s socket) close() { _ = unix.Close(int(s)) }

// subscribeToNAT asks for the start and end of conntrack's entries. The kernel discards those that rewrite nothing,
// since the packets tell as much.
func (s socket) subscribeToNAT() error {
	const (
		findAttribute = 0xfffff000 + 12 // SKF_AD_NLATTR: the offset of the attribute of type X, searching from A
		load          = unix.BPF_LD | unix.BPF_W
	)
	filter := []unix.SockFilter{
		{Code: load | unix.BPF_IMM, K: headerLen + netfilterHeaderLen},
		{Code: unix.BPF_LDX | unix.BPF_IMM, K: ctaStatus},
		{Code: load | unix.BPF_ABS, K: findAttribute},
		{Code: unix.BPF_JMP | unix.BPF_JEQ, K: 0, Jt: 4},
		{Code: unix.BPF_MISC | unix.BPF_TAX},
		{Code: load | unix.BPF_IND, K: 4},
		{Code: unix.BPF_JMP | unix.BPF_JSET, K: statusNAT, Jf: 1},
		{Code: unix.BPF_RET, K: 0xffff},
		{Code: unix.BPF_RET, K: 0},
	}
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	if err := unix.SetsockoptSockFprog(int(s), unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &program); err != nil {
		return os.NewSyscallError("attach a filter", err)
	}
	// This takes a right that a user namespace lacks. Events that overflow the smaller buffer are reported.
	_ = unix.SetsockoptInt(int(s), unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, 4<<20)
	const groups = 1<<(unix.NFNLGRP_CONNTRACK_NEW-1) | 1<<(unix.NFNLGRP_CONNTRACK_DESTROY-1)
	return os.NewSyscallError("netlink bind", unix.Bind(int(s), &unix.SockaddrNetlink{Family: unix.AF_NETLINK, Groups: groups}))
}
