package lab

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"

	"golang.org/x/net/dns/dnsmessage"
)

// The servers are goroutines of the test whose sockets belong to the host. Each listens on every address of both
// families, is ready when its method returns, and ends with the host.

// BigPage is the size of the page /big, which takes many full segments.
const BigPage = 200_000

// Listen opens a TCP port.
func (h *Host) Listen(port int) (listener net.Listener) {
	h.lab.t.Helper()
	h.Do(func() (err error) {
		listener, err = net.Listen("tcp", fmt.Sprintf(":%d", port))
		return err
	})
	h.closeOnShutdown(listener)
	return listener
}

// ListenUDP opens a UDP port.
func (h *Host) ListenUDP(port int) (conn net.PacketConn) {
	h.lab.t.Helper()
	h.Do(func() (err error) {
		conn, err = net.ListenPacket("udp", fmt.Sprintf(":%d", port))
		return err
	})
	h.closeOnShutdown(conn)
	return conn
}

// ServeWeb answers /big with BigPage bytes, and any other path with "HOST saw CLIENT-ADDRESS".
func (h *Host) ServeWeb(port int) {
	h.lab.t.Helper()
	server := &http.Server{ReadHeaderTimeout: waitLimit, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		client, _, _ := net.SplitHostPort(r.RemoteAddr)
		page := h.Name + " saw " + client + "\n"
		if r.URL.Path == "/big" {
			page = strings.Repeat("x", BigPage)
		}
		_, _ = io.WriteString(w, page)
	})}
	listener := h.Listen(port)
	h.closeOnShutdown(server)
	go func() { _ = server.Serve(listener) }()
}

// ServeDNS answers every question for an A record with one IPv4 address, and other questions with no record.
func (h *Host) ServeDNS(address string) {
	h.lab.t.Helper()
	conn := h.ListenUDP(53)
	record := &dnsmessage.AResource{A: [4]byte(net.ParseIP(address).To4())}
	go func() {
		for buffer := make([]byte, 1500); ; {
			n, client, err := conn.ReadFrom(buffer)
			if err != nil {
				return
			}
			var message dnsmessage.Message
			if message.Unpack(buffer[:n]) != nil || len(message.Questions) != 1 {
				continue
			}
			message.Response, message.RecursionAvailable, message.Additionals = true, true, nil
			if q := message.Questions[0]; q.Type == dnsmessage.TypeA {
				header := dnsmessage.ResourceHeader{Name: q.Name, Class: q.Class}
				message.Answers = []dnsmessage.Resource{{Header: header, Body: record}}
			}
			if answer, err := message.Pack(); err == nil {
				_, _ = conn.WriteTo(answer, client)
			}
		}
	}()
}
