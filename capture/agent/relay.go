package agent

import (
	"cmp"
	"context"
	"os"

	"synpath/capture/live"
	"synpath/capture/stream"
)

// relay sends the packets that the filter keeps, in batches, until the machine is stopped.
func relay(machine Machine, filter *live.PacketFilter, out *stream.Writer) error {
	var batch []byte
	var sendErr error
	flush := func() {
		if len(batch) > 0 {
			sendErr, batch = cmp.Or(sendErr, out.Send(stream.KindPackets, batch)), batch[:0]
		}
	}
	named := map[uint32]bool{}
	readErr := machine.Read(func(p *stream.Packet) {
		decoded := filter.Keep(p)
		if decoded == nil {
			return
		}
		machine.Kept(decoded)
		if index := p.IfIndex(); !named[index] {
			named[index] = true
			sendErr = cmp.Or(sendErr, out.SendJSON(stream.KindLink, stream.Link{Index: index, Name: machine.LinkName(index)}))
		}
		if batch = p.AppendTo(batch); len(batch) >= stream.ChunkLen {
			flush()
		}
	}, flush)
	flush()
	return cmp.Or(readErr, sendErr)
}

func (s *session) run(ctx context.Context, command *stream.Command) error {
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
