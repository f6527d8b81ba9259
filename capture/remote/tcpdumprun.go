package remote

import (
	"context"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"time"

	"synpath/capture/packet"
	"synpath/capture/probe"
	"synpath/capture/stream"
)

func (m *tcpdumpMachine) Kept(p *packet.Packet) {
	if m.clients.AddPacket(p); p.Kind == packet.TCP && p.Flags&(packet.SYN|packet.RST) == 0 {
		m.anyConnected.Store(true)
	}
}

// Run learns the command's sockets from strace, where the host has it.
func (m *tcpdumpMachine) Run(ctx context.Context, command *stream.Command, _ *os.File, output io.Writer) (exit stream.Exit) {
	netns, err := m.namespaceOf(ctx, command)
	if err != nil {
		return stream.Exit{Error: err.Error()}
	}
	m.anyConnected.Store(false)
	m.shell.divert(output, tailLen)
	defer m.shell.divert(nil, tailLen)
	args, resolvConf := command.Args, ""
	if command.Pod != nil {
		resolvConf = command.Pod.ResolvConf
	}
	if target, err := probe.Parse(args[0]); err == nil && command.Probe {
		args, exit.Probed = target.StandIn(), true
	}
	m.shell.send("run %d %s %s", command.LoginPID, quote(netns, resolvConf), quote(args...))

	exit.Blind = "the host has no strace"
	var calls straceLog
	var waiting waitTracker
	var poll <-chan time.Time
	for interrupted := ctx.Done(); ; {
		select {
		case <-interrupted:
			interrupted = nil
			m.shell.send("kill $running")
		case <-poll:
			m.shell.send("list_sockets %d", waiting.session)
		case e, open := <-m.shell.events:
			if !open {
				return stream.Exit{Error: m.shell.failure().Error()}
			}
			if m.handle(e); noteRunEvent(e, &exit, &calls) {
				m.shell.send("running=")
				for _, socket := range exit.Sockets {
					m.clients.AddSocket(socket)
				}
				return exit
			}
			if command.Patience == 0 || !waiting.note(e, &calls, time.Now()) {
				continue
			}
			// Without strace, a connection may come and go between two polls.
			if waiting.longest > command.Patience && (exit.Blind == "" || !m.anyConnected.Load()) {
				exit.StoppedEarly = true
				m.shell.send("kill $running")
			} else {
				poll = time.After(pollInterval)
			}
		}
	}
}

// noteRunEvent reports whether the command has ended.
func noteRunEvent(e event, exit *stream.Exit, calls *straceLog) bool {
	switch e.word {
	case "tracing":
		exit.Blind = ""
	case "began":
		exit.Began = parseClock(e.rest)
	case "call":
		calls.add(e.rest)
	case "exit":
		status, clock, _ := strings.Cut(e.rest, " ")
		exit.Status, _ = strconv.Atoi(status)
		exit.Ended, exit.Sockets = parseClock(clock), calls.sockets()
	}
	return e.word == "exit"
}

func (m *tcpdumpMachine) namespaceOf(ctx context.Context, command *stream.Command) (string, error) {
	if command.Input {
		m.report.Noticef("without the agent, the command gets no standard input")
	}
	pod := command.Pod
	if pod == nil {
		return command.Netns, nil
	}
	if pod.HostNetwork {
		return "", nil
	}
	m.shell.send("find_pod %s", pod.Addr)
	e, err := m.until(ctx, is("netns"))
	if err == nil && e.rest == "" {
		err = fmt.Errorf("no network namespace on this host has the pod's address, %s", pod.Addr)
	}
	return e.rest, err
}
