package probe

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// closeTime is how long the server has to close its side. A greeting that is not read would make the kernel send a reset.
	closeTime = 100 * time.Millisecond
	// httpSilence is how long an HTTP server may send nothing.
	httpSilence = 10 * time.Second
	// maxBodyBytes is enough to show that full-size packets pass.
	maxBodyBytes = 16 << 20
)

func (p *Probe) sendTCP(to netip.AddrPort) (result string, err error) {
	began := time.Now()
	conn, err := p.dialTCP(to)
	if err != nil {
		return "", err
	}
	defer conn.Close()
	if p.Target.Kind == HTTP {
		return p.get(conn)
	}
	result = "connected in " + since(began)
	_ = errors.Join(conn.(*net.TCPConn).CloseWrite(), conn.SetReadDeadline(time.Now().Add(closeTime)))
	_, _ = io.Copy(io.Discard, conn) // the connection was made, which is all that was asked
	return result, nil
}

func since(began time.Time) string { return fmt.Sprintf("%.1f ms", time.Since(began).Seconds()*1000) }

// dialTCP makes the system calls itself, because package net hides the local port of a connection that fails.
func (p *Probe) dialTCP(to netip.AddrPort) (net.Conn, error) {
	family, address := sockaddr(to)
	a := p.newAttempt("tcp", to)
	file, err := openSocket(family, unix.SOCK_STREAM, 0)
	if err != nil {
		a.update(false, err)
		return nil, err
	}
	defer file.Close()
	raw, err := file.SyscallConn()
	if err != nil {
		return nil, err
	}
	_ = file.SetWriteDeadline(p.deadline())
	started := false
	waitErr := raw.Write(func(fd uintptr) (done bool) {
		if !started {
			started, err = true, unix.Connect(int(fd), address)
			if a.Local = localEnd(int(fd)); !errors.Is(err, unix.EINPROGRESS) {
				return true
			}
			a.update(false, nil)
		}
		if errno, _ := unix.GetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_ERROR); errno != 0 {
			err = unix.Errno(errno)
			return true
		}
		_, err = unix.Getpeername(int(fd))
		return err == nil
	})
	if waitErr != nil {
		return nil, ErrNoAnswer
	}
	if a.update(err == nil, err); err != nil {
		return nil, err
	}
	return net.FileConn(file)
}

func openSocket(family, kind, proto int) (*os.File, error) {
	fd, err := unix.Socket(family, kind, proto)
	if err != nil {
		return nil, err
	}
	_ = unix.SetNonblock(fd, true) // it cannot fail on a new socket
	return os.NewFile(uintptr(fd), "socket"), nil
}

func sockaddr(to netip.AddrPort) (family int, address unix.Sockaddr) {
	if to.Addr().Is4() {
		return unix.AF_INET, &unix.SockaddrInet4{Addr: to.Addr().As4(), Port: int(to.Port())}
	}
	zone, _ := strconv.Atoi(to.Addr().Zone())
	if link, err := net.InterfaceByName(to.Addr().Zone()); err == nil {
		zone = link.Index
	}
	return unix.AF_INET6, &unix.SockaddrInet6{Addr: to.Addr().As16(), Port: int(to.Port()), ZoneId: uint32(zone)}
}

func localEnd(fd int) netip.AddrPort {
	switch name, _ := unix.Getsockname(fd); name := name.(type) {
	case *unix.SockaddrInet4:
		return netip.AddrPortFrom(netip.AddrFrom4(name.Addr), uint16(name.Port))
	case *unix.SockaddrInet6:
		return netip.AddrPortFrom(netip.AddrFrom16(name.Addr), uint16(name.Port))
	}
	return netip.AddrPort{}
}

// get sends one request, and reads until the server closes. net/http would add megabytes to the agent that is uploaded.
func (p *Probe) get(conn net.Conn) (result string, err error) {
	const request = "GET %s HTTP/1.1\r\nHost: %s\r\nUser-Agent: synpath\r\nAccept: */*\r\nConnection: close\r\n\r\n"
	if _, err := fmt.Fprintf(conn, request, p.Target.URL.RequestURI(), p.Target.URL.Host); err != nil {
		return "", fmt.Errorf("send the request: %s", describe(err))
	}
	answer := bufio.NewReader(io.LimitReader(silenceLimit{conn, p.Patience > 0}, maxBodyBytes))
	line, err := answer.ReadString('\n')
	if err != nil {
		return "", fmt.Errorf("connected, but got no HTTP answer: %s", describe(err))
	}
	status, length := strings.TrimSpace(line), int64(-1)
	if !strings.HasPrefix(status, "HTTP/") {
		return "", errors.New("connected, but the answer is not HTTP")
	}
	for err == nil && strings.TrimSpace(line) != "" {
		line, err = answer.ReadString('\n')
		_, _ = fmt.Sscanf(strings.ToLower(line), "content-length: %d", &length) // most lines are other headers
	}
	var size int64
	switch {
	case err != nil:
	case length >= 0 && length < maxBodyBytes/2: // some servers keep the connection open all the same
		size, err = io.CopyN(io.Discard, answer, length)
	default:
		size, err = io.Copy(io.Discard, answer)
	}
	if err != nil {
		return "", fmt.Errorf("%.80s, but the answer stopped after %d bytes: %s", status, size, describe(err))
	}
	return fmt.Sprintf("%.80s, %d bytes", status, size), nil
}

// describe gives text, and no errno, since a failure after the connection is no reason to try another address.
func describe(err error) string {
	switch errno, ok := errors.AsType[unix.Errno](err); {
	case ok:
		return errno.Error()
	case errors.Is(err, os.ErrDeadlineExceeded):
		return fmt.Sprintf("nothing came for %v", httpSilence)
	}
	return "the server closed the connection"
}

type silenceLimit struct {
	net.Conn
	on bool
}

func (s silenceLimit) Read(b []byte) (int, error) {
	if s.on {
		_ = s.SetReadDeadline(time.Now().Add(httpSilence)) // a closed connection shows in Read
	}
	return s.Conn.Read(b)
}
