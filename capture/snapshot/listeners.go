//go:build linux

package snapshot

import (
	"context"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"synpath/capture/host"
	"synpath/capture/netns"
)

// listener is a listening TCP socket, or an unconnected UDP one.
type listener struct {
	proto           string
	local           netip.AddrPort
	inode           uint64
	queued, backlog uint32
	// These two are known only through sock_diag.
	v6Only bool
	iface  string
}

// The kernel's states of such sockets.
var listeningState = map[string]uint8{"tcp": unix.BPF_TCP_LISTEN, "udp": unix.BPF_TCP_CLOSE}

// saveListeners writes what `ss -lntup` would. Without the kernel's module for that, it reads /proc/net.
func saveListeners(ctx context.Context, c *collection) {
	var all []listener
	var err error
	for _, proto := range []string{"tcp", "udp"} {
		listeners, protoErr := listBySockDiag(proto)
		if protoErr != nil {
			listeners, protoErr = listByProc(ctx, proto)
		}
		all, err = append(all, listeners...), errors.Join(err, protoErr)
	}
	programs := programsOf(all)
	text := []byte("Netid State  Recv-Q Send-Q Local Address:Port Peer Address:Port Process\n")
	for _, l := range all {
		state := map[string]string{"tcp": "LISTEN", "udp": "UNCONN"}[l.proto]
		addr, peer := l.addresses()
		text = fmt.Appendf(text, "%-5s %-6s %-6d %-6d %s:%d %s:* %s\n",
			l.proto, state, l.queued, l.backlog, addr, l.local.Port(), peer, programs[l.inode])
	}
	c.save(host.ListenersFile, text, err)
}

// addresses returns the local and the peer's address as ss writes them.
func (l *listener) addresses() (local, peer string) {
	switch addr := l.local.Addr(); {
	case addr.Is4():
		local, peer = addr.String(), "0.0.0.0"
	case addr.IsUnspecified() && !l.v6Only:
		local, peer = "*", "*"
	default:
		local, peer = "["+addr.String()+"]", "[::]"
	}
	if l.iface != "" {
		local += "%" + l.iface
	}
	return local, peer
}

// sockDiagRequest is the kernel's struct inet_diag_req_v2.
type sockDiagRequest [56]byte

func (r *sockDiagRequest) Len() int          { return len(r) }
func (r *sockDiagRequest) Serialize() []byte { return r[:] }

// listBySockDiag asks for listeners only. Package netlink asks for all sockets, of which there may be millions.
func listBySockDiag(proto string) (listeners []listener, err error) {
	if !hasModule(proto + "_diag") {
		return nil, errors.ErrUnsupported
	}
	for _, family := range []byte{unix.AF_INET, unix.AF_INET6} {
		request := &sockDiagRequest{family, host.ProtoNumber(proto)}
		nativeEndian.PutUint32(request[4:], 1<<listeningState[proto])
		err = errors.Join(err, dump(unix.NETLINK_SOCK_DIAG, unix.SOCK_DIAG_BY_FAMILY, request, func(message []byte) {
			listeners = append(listeners, decodeSockDiag(proto, message))
		}))
	}
	return listeners, err
}

// decodeSockDiag reads the kernel's struct inet_diag_msg.
func decodeSockDiag(proto string, m attribute) listener {
	const portAt, addrAt, ifaceAt, queuedAt, backlogAt, inodeAt, attrsAt = 4, 8, 40, 56, 60, 68, 72
	const v6OnlyAttr = 11
	addrLen := net.IPv6len
	if m.uint8() == unix.AF_INET {
		addrLen = net.IPv4len
	}
	l := listener{
		proto: proto, local: netip.AddrPortFrom(m[addrAt:][:addrLen].addr(), m[portAt:].beUint16()),
		inode: uint64(m[inodeAt:].uint32()), queued: m[queuedAt:].uint32(), backlog: m[backlogAt:].uint32(),
		v6Only: m[attrsAt:].get(v6OnlyAttr).uint8() != 0,
	}
	if index := int(m[ifaceAt:].uint32()); index != 0 {
		if link, err := net.InterfaceByIndex(index); err == nil {
			l.iface = link.Name
		}
	}
	return l
}

func listByProc(ctx context.Context, proto string) (listeners []listener, err error) {
	const localColumn, stateColumn, queuesColumn, inodeColumn = 1, 3, 4, 9
	for _, table := range []string{proto, proto + "6"} {
		err = errors.Join(err, ignoreMissing(scanLines(ctx, netns.ProcNet(table), func(line string) bool {
			fields := strings.Fields(line)
			if len(fields) <= inodeColumn || fields[0] == "sl" {
				return true
			}
			if fields[stateColumn] != fmt.Sprintf("%02X", listeningState[proto]) {
				return proto == "udp" // TCP's listeners come first, and a million connections may follow.
			}
			_, queue, _ := strings.Cut(fields[queuesColumn], ":")
			queued, _ := strconv.ParseUint(queue, 16, 32)
			inode, _ := strconv.ParseUint(fields[inodeColumn], 10, 64)
			local := ParseProcAddress(fields[localColumn])
			listeners = append(listeners, listener{proto: proto, local: local, inode: inode, queued: uint32(queued)})
			return true
		})))
	}
	return listeners, err
}

// ParseProcAddress reads a socket's end in /proc/net, such as 0100007F:0050, whose words are in the machine's byte order.
func ParseProcAddress(text string) netip.AddrPort {
	addrText, portText, _ := strings.Cut(text, ":")
	octets, _ := hex.DecodeString(addrText)
	for word := octets; len(word) >= 4; word = word[4:] {
		nativeEndian.PutUint32(word, binary.BigEndian.Uint32(word))
	}
	addr, _ := netip.AddrFromSlice(octets)
	port, _ := strconv.ParseUint(portText, 16, 16)
	return netip.AddrPortFrom(addr, uint16(port))
}

// maxDescriptors is how many descriptors of a process are looked at. A server opens its listeners before its connections.
const maxDescriptors = 256

// programsOf returns the column Process of ss for each listener's inode. It looks only at the processes of the calling
// thread's namespace, and not at the monitors that a host has for each of its containers.
func programsOf(listeners []listener) map[uint64]string {
	programs, missing := map[uint64]string{}, map[string]uint64{}
	for _, l := range listeners {
		if l.inode != 0 { // The kernel's own sockets, as for VXLAN, have none.
			missing[fmt.Sprintf("socket:[%d]", l.inode)] = l.inode
		}
	}
	if len(missing) == 0 {
		return nil
	}
	for _, pid := range netns.Current().PIDs {
		dir := "/proc/" + strconv.Itoa(pid)
		name, _ := os.ReadFile(dir + "/comm") // The process may have ended.
		program := strings.Map(keepPlain, strings.TrimSpace(string(name)))
		if program == "containerd-shim" || program == "conmon" {
			continue
		}
		for _, fd := range firstNames(dir+"/fd", maxDescriptors) {
			if target, _ := os.Readlink(dir + "/fd/" + fd); missing[target] != 0 {
				programs[missing[target]] = fmt.Sprintf(`users:(("%s",pid=%d,fd=%s))`, program, pid, fd)
				delete(missing, target)
			}
		}
		if len(missing) == 0 {
			break
		}
	}
	return programs
}

// keepPlain replaces what would break the line. A program can give itself any name.
func keepPlain(r rune) rune {
	if r <= ' ' || r == '"' || r > '~' {
		return '_'
	}
	return r
}

func firstNames(dir string, count int) []string {
	file, err := os.Open(dir)
	if err != nil {
		return nil
	}
	defer file.Close()
	names, _ := file.Readdirnames(count) // The process may have ended.
	return names
}
