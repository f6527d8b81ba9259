package launch

import (
	"bufio"
	"net/netip"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"synpath/capture/snapshot"
)

// socket is an Internet socket of the command.
type socket struct {
	inode     uint64
	table     string // its file in /proc/net: "tcp", "udp6", "icmp", "raw"...
	namespace string
	// thread last used it, as fd.
	thread, fd int
	peer       netip.AddrPort // of a connected datagram socket
	attempts   []*attempt
}

func fdPath(thread, fd int) string { return procPath(thread, "fd/"+strconv.Itoa(fd)) }

// socketInode returns 0 for anything but a socket. It does not stat the file, which could hang on a dead mount.
func socketInode(thread, fd int) uint64 {
	target, _ := os.Readlink(fdPath(thread, fd))
	number, ok := strings.CutPrefix(target, "socket:[")
	inode, _ := strconv.ParseUint(strings.TrimSuffix(number, "]"), 10, 64)
	if !ok {
		return 0
	}
	return inode
}

// tableOf returns "" for a socket of another family.
func tableOf(thread, fd int) string {
	buffer := make([]byte, 32)
	size, _ := unix.Getxattr(fdPath(thread, fd), "system.sockprotoname", buffer)
	name, v6 := strings.CutSuffix(strings.TrimRight(string(buffer[:max(size, 0)]), "\x00"), "v6")
	table := map[string]string{"TCP": "tcp", "MPTCP": "tcp", "UDP": "udp", "PING": "icmp", "RAW": "raw"}[name]
	if v6 && table != "" {
		table += "6"
	}
	return table
}

func (s *socket) is(table string) bool { return strings.HasPrefix(s.table, table) }

func (s *socket) open() bool { return socketInode(s.thread, s.fd) == s.inode }

// duplicatesSockets is turned off by tests, to stand for a kernel before 5.6.
var duplicatesSockets = true

// inspect returns the socket's own address, and whether it has a peer. A raw socket's port is its protocol.
func (s *socket) inspect() (local netip.AddrPort, connected bool) {
	fd, err := s.duplicate()
	if err != nil {
		return s.findInProc()
	}
	defer unix.Close(fd)
	_, noPeer := unix.Getpeername(fd)
	switch name, _ := unix.Getsockname(fd); name := name.(type) {
	case *unix.SockaddrInet4:
		local = netip.AddrPortFrom(netip.AddrFrom4(name.Addr), uint16(name.Port))
	case *unix.SockaddrInet6:
		local = netip.AddrPortFrom(netip.AddrFrom16(name.Addr).Unmap(), uint16(name.Port))
	}
	return local, noPeer == nil
}

func (s *socket) duplicate() (int, error) {
	status, _ := os.ReadFile(procPath(s.thread, "status"))
	process := statusNumbers(status, "Tgid")
	if !duplicatesSockets || len(process) == 0 {
		return 0, unix.ENOSYS
	}
	handle, err := unix.PidfdOpen(int(process[0]), 0)
	if err != nil {
		return 0, err
	}
	defer unix.Close(handle)
	return unix.PidfdGetfd(handle, s.fd, 0)
}

// findInProc finds the socket in /proc/net. One that was refused already is no longer there.
func (s *socket) findInProc() (local netip.AddrPort, connected bool) {
	const localColumn, stateColumn, inodeColumn, synSent, closed = 1, 3, 9, "02", "07"
	table, err := os.Open(procPath(s.thread, "net/"+s.table))
	if err != nil {
		return local, false
	}
	defer table.Close()
	inode := strconv.FormatUint(s.inode, 10)
	for lines := bufio.NewScanner(table); lines.Scan(); {
		if row := strings.Fields(lines.Text()); len(row) > inodeColumn && row[inodeColumn] == inode {
			local = snapshot.ParseProcAddress(row[localColumn])
			connected = row[stateColumn] != synSent && row[stateColumn] != closed
			return netip.AddrPortFrom(local.Addr().Unmap(), local.Port()), connected
		}
	}
	return local, false
}
