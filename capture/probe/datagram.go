package probe

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"strings"
	"time"

	"golang.org/x/net/dns/dnsmessage"
	"golang.org/x/sys/unix"

	"synpath/internal/netfacts"
)

// firstResend is when a datagram is sent again. The wait then doubles, as for a SYN.
const firstResend = time.Second

// udpConn reports what happens on a UDP socket. It is still a net.PacketConn, by which the resolver tells it from TCP.
type udpConn struct {
	*net.UDPConn
	attempt *attempt
}

func (p *Probe) dialUDP(to netip.AddrPort) (net.Conn, error) {
	a := p.newAttempt("udp", to)
	conn, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(to))
	if err != nil {
		a.update(false, err)
		return nil, err
	}
	a.Local = withoutZone(conn.LocalAddr().(*net.UDPAddr).AddrPort())
	return udpConn{conn, a}, nil
}

func (c udpConn) Write(b []byte) (int, error) {
	size, err := c.UDPConn.Write(b)
	c.attempt.update(false, err)
	return size, err
}

func (c udpConn) Read(b []byte) (int, error) {
	size, err := c.UDPConn.Read(b)
	c.attempt.update(err == nil, err)
	return size, err
}

// exchange calls send, and again after each silence, until a datagram comes for which isAnswer is true.
func (p *Probe) exchange(conn net.Conn, send func() error, isAnswer func([]byte) bool) (answer []byte, err error) {
	deadline, buffer := p.deadline(), make([]byte, 1<<16)
	for wait := firstResend; deadline.IsZero() || time.Now().Before(deadline); wait *= 2 {
		until := time.Now().Add(wait)
		if !deadline.IsZero() && until.After(deadline) {
			until = deadline
		}
		for err = cmp.Or(conn.SetReadDeadline(until), send()); err == nil; {
			var size int
			if size, err = conn.Read(buffer); err == nil && isAnswer(buffer[:size]) {
				return buffer[:size], nil
			}
		}
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			return nil, err
		}
	}
	return nil, ErrNoAnswer
}

func (p *Probe) sendUDP(to netip.AddrPort) (result string, err error) {
	request, isDNS := []byte("\n"), p.Target.Kind == DNS || to.Port() == netfacts.DNSPort
	if isDNS {
		if request, err = dnsQuery(p.Target.Name); err != nil {
			return "", err
		}
	}
	conn, err := p.dialUDP(to)
	if err != nil {
		return "", err
	}
	defer conn.Close()
	began := time.Now()
	send := func() error {
		_, err := conn.Write(request)
		return err
	}
	answer, err := p.exchange(conn, send, func([]byte) bool { return true })
	switch {
	case errors.Is(err, ErrNoAnswer) && !isDNS:
		return "sent, with no answer; many UDP services give none", nil
	case err != nil:
		return "", err
	case p.Target.Kind == DNS:
		return describeDNSAnswer(answer)
	}
	return "answered in " + since(began), nil
}

// dnsQuery asks for a name's IPv4 addresses. With no name it asks about the root, which any server answers in some way.
func dnsQuery(name string) ([]byte, error) {
	fullName, err := dnsmessage.NewName(strings.TrimSuffix(name, ".") + ".")
	if err != nil {
		return nil, err
	}
	query := dnsmessage.Message{
		Header:    dnsmessage.Header{ID: uint16(rand.Uint32()), RecursionDesired: true},
		Questions: []dnsmessage.Question{{Name: fullName, Type: dnsmessage.TypeA, Class: dnsmessage.ClassINET}},
	}
	return query.Pack()
}

func describeDNSAnswer(answer []byte) (string, error) {
	var message dnsmessage.Message
	if err := message.Unpack(answer); err != nil {
		return "", fmt.Errorf("the answer is not DNS: %w", err)
	}
	if message.RCode != dnsmessage.RCodeSuccess {
		names := map[dnsmessage.RCode]string{
			dnsmessage.RCodeNameError: "NXDOMAIN", dnsmessage.RCodeServerFailure: "SERVFAIL", dnsmessage.RCodeRefused: "REFUSED",
		}
		return "", errors.New("answered " + cmp.Or(names[message.RCode], message.RCode.String()))
	}
	var addrs []string
	for _, record := range message.Answers {
		if a, ok := record.Body.(*dnsmessage.AResource); ok {
			addrs = append(addrs, netip.AddrFrom4(a.A).String())
		}
	}
	return "answered " + cmp.Or(strings.Join(addrs, ", "), "with no IPv4 address"), nil
}

// ping uses a raw socket, since most hosts allow ping sockets to no group. It needs root.
func (p *Probe) ping(to netip.Addr) (result string, err error) {
	proto, request, reply := unix.IPPROTO_ICMP, byte(8), byte(0)
	if to.Is6() {
		proto, request, reply = unix.IPPROTO_ICMPV6, 128, 129
	}
	family, address := sockaddr(netip.AddrPortFrom(to, 0))
	file, err := openSocket(family, unix.SOCK_RAW, proto)
	if err != nil {
		return "", fmt.Errorf("a ping needs root: %s", describe(err))
	}
	defer file.Close()
	a, id := p.newAttempt("icmp", netip.AddrPortFrom(to, 0)), uint16(1+rand.IntN(1<<16-1))
	raw, _ := file.SyscallConn() // the file is open
	_ = raw.Control(func(fd uintptr) {
		err = unix.Connect(int(fd), address)
		a.Local = netip.AddrPortFrom(localEnd(int(fd)).Addr(), id)
	})
	var conn net.Conn
	if err == nil {
		conn, err = net.FileConn(file)
	}
	began, sequence := time.Now(), uint16(0)
	send := func() error {
		sequence++
		_, err := conn.Write(echoRequest(request, id, sequence))
		a.update(false, err)
		return err
	}
	isReply := func(b []byte) bool {
		if to.Is4() && len(b) > 0 { // only a raw IPv4 socket gives the IP header too
			b = b[min(int(b[0]&15)*4, len(b)):]
		}
		return len(b) >= 8 && b[0] == reply && binary.BigEndian.Uint16(b[4:]) == id
	}
	if err == nil {
		defer conn.Close()
		_, err = p.exchange(conn, send, isReply)
	}
	a.update(err == nil, err)
	return "answered in " + since(began), err
}

// echoRequest has no data. For IPv6 the kernel replaces the checksum.
func echoRequest(kind byte, id, sequence uint16) []byte {
	sum := uint32(kind)<<8 + uint32(id) + uint32(sequence)
	sum = sum>>16 + sum&0xffff
	message := binary.BigEndian.AppendUint16([]byte{kind, 0}, ^uint16(sum+sum>>16))
	return binary.BigEndian.AppendUint16(binary.BigEndian.AppendUint16(message, id), sequence)
}
