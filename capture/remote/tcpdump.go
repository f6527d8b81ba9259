package remote

import (
	"bufio"
	"cmp"
	"context"
	_ "embed"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"synpath/capture/agent"
	"synpath/capture/host"
	"synpath/capture/live"
	"synpath/capture/packet"
	"synpath/capture/stream"
)

//go:embed tcpdump.sh
var tcpdumpScript string

//go:embed headers.awk
var headersScript string

const toolTimeout = time.Minute

// tcpdumpMachine is a host where the agent cannot run. The agent's session runs here instead, and drives the host's
// root shell: tcpdump's packets come on its standard output, and all else as events.
type tcpdumpMachine struct {
	shell   *shell
	earlier *tcpdumpMachine // of the round before, or nil
	plan    *stream.Plan
	report  *agent.Reporter
	clients agent.Clients
	// anyConnected means that packets have shown a connection since the command began, whoever made it.
	anyConnected atomic.Bool

	// What the events have told so far.
	ready     stream.Ready
	files     map[string][]byte
	missing   []string
	capable   string // the shell's user id, if the host has tcpdump and awk
	capturing bool
	lastError string // tcpdump's last message

	stopping    atomic.Bool
	clockOffset atomic.Pointer[time.Duration]
	dropped     atomic.Int64
}

func serveWithTcpdump(conn *Conn) {
	requests, toAgent := io.Pipe()
	fromAgent, answers := io.Pipe()
	ctx, cancel := context.WithCancel(context.Background())
	conn.Reader, conn.Writer = fromAgent, toAgent
	conn.stop = func() {
		cancel()
		_ = errors.Join(requests.Close(), fromAgent.Close()) // a pipe's Close cannot fail
	}
	go func() {
		defer answers.Close()
		defer cancel()
		var last *tcpdumpMachine
		newMachine := func() agent.Machine {
			last = &tcpdumpMachine{shell: conn.shell, earlier: last}
			return last
		}
		_ = agent.Serve(ctx, newMachine, requests, answers) // it sends its error down the stream
	}()
}

// until handles events up to one for which stop is true.
func (m *tcpdumpMachine) until(ctx context.Context, stop func(event) bool) (event, error) {
	for {
		e, err := m.shell.next(ctx, toolTimeout)
		if err != nil {
			return e, err
		}
		if m.handle(e); stop(e) {
			return e, nil
		}
	}
}

func is(word string) func(event) bool { return func(e event) bool { return e.word == word } }

func (m *tcpdumpMachine) handle(e event) {
	switch e.word {
	case "addresses":
		for field := range strings.FieldsSeq(e.rest) {
			if addr, err := netip.ParseAddr(field); err == nil && !addr.IsLoopback() {
				m.ready.Addrs = append(m.ready.Addrs, addr)
			}
		}
	case "capable":
		m.capable = e.rest
	case "identity":
		m.ready.Identity = e.rest
	case "file":
		if host.IsStateFile(e.rest) {
			m.files[e.rest] = e.text
		}
	case "missing":
		m.missing = append(m.missing, e.rest)
	case "tcpdump":
		m.heardFromTcpdump(e.rest)
	}
}

func (m *tcpdumpMachine) heardFromTcpdump(line string) {
	first, rest, _ := strings.Cut(line, " ")
	number, notNumber := strconv.ParseInt(first, 10, 64)
	switch {
	case first == "process":
		m.shell.send("capturing=%s", quote(rest))
	case line == "ended":
		m.capturing = false
	case strings.HasSuffix(rest, "dropped by kernel"):
		m.dropped.Store(number)
	case notNumber != nil && line != "":
		m.lastError = line
	}
}

// save runs a script that reports files.
func (m *tcpdumpMachine) save(ctx context.Context, script string) error {
	m.files, m.missing = map[string][]byte{}, nil
	m.shell.divert(nil, maxAnswer)
	m.shell.send("%s; say done", script)
	_, err := m.until(ctx, is("done"))
	return err
}

func (m *tcpdumpMachine) Open(ctx context.Context, plan *stream.Plan, report *agent.Reporter) (stream.Ready, error) {
	m.plan, m.report, m.files = plan, report, map[string][]byte{}
	if m.earlier != nil {
		m.ready, m.capable = m.earlier.ready, m.earlier.capable
	} else {
		m.shell.send("%s\nserve", tcpdumpScript)
		if _, err := m.until(ctx, is("done")); err != nil {
			return m.ready, err
		}
		go m.keepAlive(ctx)
	}
	switch {
	case plan.StateOnly:
		return m.ready, nil
	case m.capable == "":
		return m.ready, errors.New("the agent cannot run there, and tcpdump or awk is not installed")
	case m.capable != "0" && plan.Optional:
		return m.ready, errors.New("tcpdump needs root")
	}
	err := m.save(ctx, "save_counted")
	for name, content := range m.files {
		report.State(map[string][]byte{host.BeforeFile(name): content}, nil)
	}
	return m.ready, err
}

func (m *tcpdumpMachine) keepAlive(ctx context.Context) {
	for ctx.Err() == nil {
		time.Sleep(stream.Heartbeat)
		m.shell.send(":")
	}
}

func (m *tcpdumpMachine) Start(ctx context.Context, start *stream.Start) error {
	m.capturing = true
	vxlanPorts, dnsPorts := portList(slices.Concat(packet.VXLANPorts, m.plan.VXLANPorts)), portList(packet.BackendDNSPorts)
	filter := live.TcpdumpFilter(m.plan, start.Logins)
	m.shell.send("capture %d %s", live.TcpdumpSnapLen, quote(filter, headersScript, vxlanPorts, dnsPorts))
	startedOrEnded := func(e event) bool { return !m.capturing || strings.Contains(e.rest, "listening on") }
	if _, err := m.until(ctx, startedOrEnded); err != nil {
		return err
	}
	if !m.capturing {
		return errors.New(m.lastError)
	}
	m.shell.send(`say clock "$(clock)"`)
	e, err := m.until(ctx, is("clock"))
	if clock := parseClock(e.rest); clock != 0 {
		m.clockOffset.Store(new(time.Until(time.Unix(0, clock))))
	}
	return err
}

// portList writes ports as headers.awk takes them.
func portList(ports []uint16) string { return " " + strings.Trim(fmt.Sprint(ports), "[]") + " " }

// parseClock reads seconds with a fraction. It returns 0 for anything else, such as what a date without %N prints.
func parseClock(text string) int64 {
	elapsed, err := time.ParseDuration(text + "s")
	if err != nil || !strings.Contains(strings.TrimSuffix(text, "."), ".") {
		return 0
	}
	return int64(elapsed)
}

func (m *tcpdumpMachine) Read(visit func(*stream.Packet), idle func()) error {
	var encoder live.SLL2Encoder
	lines := bufio.NewScanner(beforeRead{m.shell, idle})
	for lines.Scan() && lines.Text() != "end" {
		if p := parseHeaders(&encoder, lines.Text()); p != nil {
			visit(p)
		}
	}
	if m.stopping.Load() {
		return nil
	}
	return fmt.Errorf("tcpdump's output ended early: %w", cmp.Or(lines.Err(), io.EOF))
}

// parseHeaders reads a line of headers.awk. It returns nil for one that holds no packet.
func parseHeaders(encoder *live.SLL2Encoder, line string) *stream.Packet {
	fields := strings.Fields(line)
	if len(fields) != 4 {
		return nil
	}
	link := packet.LinkCooked
	if fields[1] == strconv.Itoa(stream.CookedLen) {
		link = packet.LinkCooked2
	}
	wireLen, _ := strconv.Atoi(fields[2])
	frame, _ := hex.DecodeString(fields[3])
	return encoder.Encode(link, frame, wireLen, parseClock(fields[0]))
}

type beforeRead struct {
	io.Reader
	hook func()
}

func (r beforeRead) Read(b []byte) (int, error) {
	r.hook()
	return r.Reader.Read(b)
}

// LinkName leaves the naming to the saved list of links.
func (*tcpdumpMachine) LinkName(uint32) string { return "" }

func (m *tcpdumpMachine) Status() stream.Status {
	status := stream.Status{Dropped: m.dropped.Load()}
	if offset := m.clockOffset.Load(); offset != nil {
		status.Clock = time.Now().Add(*offset).UnixNano()
	}
	return status
}

// Stop takes the state too, since Finish can return no error.
func (m *tcpdumpMachine) Stop(ctx context.Context) error {
	m.stopping.Store(true)
	script := "save_all"
	if !m.plan.StateOnly {
		script = "save_connections; save_all"
		m.shell.send("end_capture")
		for m.capturing {
			if _, err := m.until(ctx, is("tcpdump")); err != nil {
				return err
			}
		}
		if !strings.Contains(m.lastError, "listening on") {
			m.report.Noticef("%s", m.lastError)
		}
	}
	return m.save(ctx, script)
}

func (m *tcpdumpMachine) Finish(context.Context) {
	m.clients.Settle()
	for name, content := range m.files {
		m.files[name] = agent.Select(name, content, m.clients.HasConnection, m.clients.HasDrop)
	}
	m.report.State(m.files, nil)
	if len(m.missing) > 0 {
		m.report.Noticef("the host's tools could not give %s", strings.Join(m.missing, ", "))
	}
}
