package scenarios

import (
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"synpath/internal/lab"
)

// capture runs `synpath capture` around some traffic, and returns the report on it.
func (n *network) capture(traffic func()) report {
	n.t.Helper()
	var names []string
	for _, h := range n.captured {
		names = append(names, h.Name)
	}
	n.workstation.SSH(n.captured...)
	n.synpath, n.traces = n.InstallSynpath(), n.traces+1
	run := n.workstation.Start(n.synpath, "capture", "--duration", "0", "-w", n.lastTrace(), "--hosts", strings.Join(names, ","))
	run.Await("capturing on")
	traffic()
	run.Signal(os.Interrupt)
	run.Wait()
	if *keep != "" {
		n.saveTrace(*keep + "/" + n.t.Name())
	}
	return parseReport(n.t, n.workstation.Run(n.synpath, "analyze", "-o", "json", n.lastTrace()))
}

func dial(from *lab.Host, address string) (c net.Conn) {
	from.Do(func() (err error) {
		c, err = net.Dial("tcp", address)
		return err
	})
	return c
}

// echo sends a few bytes, and waits a while for them to come back.
func echo(c net.Conn) {
	_ = c.SetDeadline(time.Now().Add(2500 * time.Millisecond))
	_, _ = c.Write([]byte("hello"))
	_, _ = c.Read(make([]byte, 5))
}

func TestABusyHealthyHostIsClean(t *testing.T) {
	lab.Long(t)
	t.Parallel()
	n := newNetwork(t)
	n.searchList()
	client, server := n.hosts["client"], n.hosts["server"]
	client.Sh("ip addr add fd00::2/64 dev eth0 nodad")
	server.Sh("ip addr add fd00::3/64 dev eth0 nodad; ip6tables -A INPUT -p tcp --dport 80 -j REJECT --reject-with tcp-reset")
	serve(server, 7000, func(c net.Conn) { _, _ = io.Copy(c, c) })
	serve(server, 7001, func(c net.Conn) { _, _ = io.Copy(io.Discard, c) })
	older := dial(client, "10.1.0.3:7000")
	echo(older)
	r := n.capture(func() {
		pooled, longPoll := dial(client, "10.1.0.3:7000"), dial(client, "10.1.0.3:7001")
		echo(pooled)
		_, _ = longPoll.Write([]byte("watch"))
		client.Sh(`curl -so /dev/null -H Connection:close 'http://10.1.0.3/[1-2000]'
			for i in 1 2 3 4 5; do
				curl -so /dev/null http://web/big
				curl -so /dev/null --resolve 'dual:80:[fd00::3],10.1.0.3' http://dual
				curl -s http://10.1.0.3/big | head -c 1 >/dev/null
			done; sleep 1.5`)
		for range 200 {
			check := dial(client, "10.1.0.3:80")
			_ = check.(*net.TCPConn).SetLinger(0)
			_ = check.Close()
		}
		echo(pooled)
		echo(older)
		_ = longPoll.Close()
		time.Sleep(time.Second)
	})
	if r.run.Status != 0 {
		t.Error(r)
	}
}

func TestCaptureFollowsAConnectionThatBeganBeforeIt(t *testing.T) {
	lab.Long(t)
	t.Parallel()
	n := newNetwork(t)
	r := n.idlePool()
	r.router.Sh("sysctl -qw net.netfilter.nf_conntrack_tcp_loose=0; iptables -A FORWARD -m conntrack --ctstate INVALID -j DROP")
	older := dial(r.client, "10.2.0.2:7000")
	echo(older)
	r.router.Sh("conntrack -F")
	got := n.capture(func() { echo(older) })
	if !slices.ContainsFunc(got.Findings, cause{code: "conntrack-expired", host: "router", says: "began before"}.matches) {
		t.Error(got)
	}
}
