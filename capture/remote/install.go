package remote

import (
	"cmp"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"synpath/capture/agent"
	"synpath/capture/stream"
)

//go:embed install.sh
var installScript string

// uploadTimeout allows for the megabytes that ssh buffers on a slow link.
const uploadTimeout = 2 * time.Minute

// install starts the agent in the root shell's place.
func (d *Dialer) install(ctx context.Context, s *shell, p *program, inPod bool) error {
	mode := agent.ModeServeOnce
	if inPod {
		mode = agent.ModeServeNode
	} else if d.KeepAgent {
		mode = agent.ModeServe
	}
	args := []string{p.hash, strconv.Itoa(len(p.plain)), strconv.Itoa(len(p.gzipped)), agent.FileName, mode}
	if p.isSelf {
		args = append(args, AgentCommand)
	}
	s.send("%s\ninstall_agent %s", installScript, quote(args...))
	const maxEvents = 16
	for timeout, events := d.timeout(), 0; events < maxEvents; events++ {
		e, err := s.next(ctx, timeout)
		if err != nil {
			return fmt.Errorf("cannot start the agent: %w", err)
		}
		switch e.word {
		case "send":
			upload := p.plain
			if e.rest != "cat" {
				upload = p.gzipped
			}
			if err := s.upload(ctx, upload); err != nil {
				return fmt.Errorf("cannot upload the agent: %w", err)
			}
			timeout = uploadTimeout
		case "running":
			return nil
		case "unusable":
			reason := cmp.Or(lastLines(e.text), "no folder is both private and writable")
			return noAgentError("the agent cannot run there (" + reason + ")")
		}
	}
	return errors.New("cannot start the agent: the host's answers make no sense")
}

func (s *shell) upload(ctx context.Context, content []byte) error {
	defer context.AfterFunc(ctx, s.close)()
	for chunk := range slices.Chunk(content, stream.ChunkLen) {
		stalled := time.AfterFunc(uploadTimeout, s.close)
		_, err := s.stdin.Write(chunk)
		if stalled.Stop(); err != nil {
			return s.failure()
		}
	}
	return nil
}
