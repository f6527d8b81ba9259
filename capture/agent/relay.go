package agent

import (
	"cmp"
	"context"
	"os"

	"synpath/capture/live"
	"synpath/capture/packet"
	"synpath/capture/stream"
)

// packetSource is a running capture in one network namespace.
type packetSource interface {
	// Read calls visit for each packet, and idle whenever it has caught up.
	Read(visit func(*stream.Packet), idle func()) error
	// Kept tells of a packet that is being saved.
	Kept(*packet.Packet)
	LinkName(index uint32) string
}

// relay sends the packets that the filter keeps, in batches, until the source is stopped. The host's own namespace is 0.
func relay(source packetSource, namespace uint32, filter *live.PacketFilter, out *stream.Writer) error {
	var batch []byte
	var sendErr error
	flush := func() {
		if len(batch) > 0 {
			sendErr, batch = cmp.Or(sendErr, out.SendPackets(namespace, batch)), batch[:0]
		}
	}
	named := map[uint32]bool{}
	readErr := source.Read(func(p *stream.Packet) {
		decoded := filter.Keep(p)
		if decoded == nil {
			return
		}
		source.Kept(decoded)
		if index := p.IfIndex(); !named[index] {
			named[index] = true
			link := stream.Link{Namespace: namespace, Index: index, Name: source.LinkName(index)}
			sendErr = cmp.Or(sendErr, out.SendJSON(stream.KindLink, link))
		}
		if batch = p.AppendTo(batch); len(batch) >= stream.ChunkLen {
			flush()
		}
	}, flush)
	flush()
	return cmp.Or(readErr, sendErr)
}

func (s *session) run(ctx context.Context, command *stream.Command) error {
	if _, ok := s.machine.(inspector); !ok && command.Container != "" {
		return s.out.SendJSON(stream.KindExited, stream.Exit{Error: "--container needs the agent, which cannot run on this host"})
	}
	input, feed, err := os.Pipe()
	if err != nil {
		return err
	}
	defer input.Close()
	go func() {
		defer feed.Close()
		for more := command.Input; more; {
			chunk := <-s.input
			_, err := feed.Write(chunk)
			more = len(chunk) > 0 && err == nil && s.out.Send(stream.KindTaken) == nil
		}
	}()
	return s.out.SendJSON(stream.KindExited, s.machine.Run(ctx, command, input, commandOutput{s.out}))
}

type commandOutput struct{ out *stream.Writer }

func (c commandOutput) Write(b []byte) (int, error) { return len(b), c.out.Send(stream.KindOutput, b) }
