//go:build !linux

package agent

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"time"

	"synpath/capture/host"
	"synpath/capture/launch"
	"synpath/capture/libpcap"
	"synpath/capture/netns"
	"synpath/capture/packet"
	"synpath/capture/stream"
)

// localMachine is a workstation without AF_PACKET. It gives packets, through libpcap, and no state.
type localMachine struct {
	libpcap.Source
}

func newLocalMachine() *localMachine { return &localMachine{} }

func restartOnNode([]string) error { return errors.ErrUnsupported }

func output() io.Writer { return os.Stdout }

// MayCapture reports whether this process could capture as it is, without sudo.
func MayCapture() bool {
	device, err := os.Open("/dev/bpf0")
	return err == nil && device.Close() == nil || err != nil && !os.IsPermission(err)
}

func (m *localMachine) Open(_ context.Context, plan *stream.Plan, report *Reporter) (stream.Ready, error) {
	report.Noticef("routes and firewall rules are read on Linux only")
	if plan.StateOnly {
		return stream.Ready{}, nil
	}
	return stream.Ready{Addrs: netns.Addrs()}, m.Source.Open(plan)
}

func (m *localMachine) Start(_ context.Context, start *stream.Start) error {
	return m.Source.Start(start)
}

func (*localMachine) Kept(*packet.Packet) {}

func (*localMachine) LinkName(index uint32) string {
	if link, err := net.InterfaceByIndex(int(index)); err == nil {
		return link.Name
	}
	return ""
}

func (m *localMachine) Status() stream.Status {
	return stream.Status{Clock: time.Now().UnixNano(), Dropped: m.Dropped()}
}

func (*localMachine) Run(ctx context.Context, command *stream.Command, input *os.File, output io.Writer) stream.Exit {
	return launch.Run(ctx, command, input, output, noObserver{})
}

type noObserver struct{}

func (noObserver) Bound(host.CommandSocket) {}
func (noObserver) Entered(int)              {}

func (m *localMachine) Stop(context.Context) error {
	m.Source.Stop()
	return nil
}

func (*localMachine) Finish(context.Context) {}
