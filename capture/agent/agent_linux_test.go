package agent_test

import (
	"encoding/json"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"synpath/capture/agent"
	"synpath/capture/host"
	"synpath/capture/packet"
	"synpath/capture/stream"
	"synpath/internal/lab"
)

// session drives an agent process, and keeps what it sends.
type session struct {
	*testing.T
	out   *stream.Writer
	in    *stream.Reader
	files map[string]string
	links []string
	syns  int
}

func (s *session) ask(kind stream.Kind, request any, want stream.Kind) []byte {
	s.Helper()
	if err := s.out.SendJSON(kind, request); err != nil {
		s.Fatal(err)
	}
	for decoder := new(packet.Decoder); ; {
		kind, body, err := s.in.Next()
		switch {
		case err != nil || kind == stream.KindFailed:
			s.Fatalf("the agent failed: %s %v", body, err)
		case kind == want:
			return body
		case kind == stream.KindNotice:
			s.Logf("notice: %s", body)
		case kind == stream.KindStatus:
			_ = s.out.Send(stream.KindPing)
		case kind == stream.KindLink:
			s.links = append(s.links, string(body))
		case kind == stream.KindFile:
			name, content, _ := strings.Cut(string(body), "\x00")
			s.files[name] += content
		case kind == stream.KindPackets:
			_ = stream.EachPacket(body, func(p *stream.Packet) error {
				decoded := decoder.Decode(packet.LinkCooked2, p.Data, p.WireLen)
				if decoded.Kind == packet.TCP && decoded.Flags == packet.SYN && decoded.Dir == packet.Out {
					s.syns++
				}
				return nil
			})
		}
	}
}

func TestARMAgentsUnderQemu(t *testing.T) {
	for arch, emulator := range map[string]string{"arm": "qemu-arm", "arm64": "qemu-aarch64"} {
		t.Run(arch, func(t *testing.T) {
			l := lab.New(t, emulator, "curl")
			client, server, lan := l.Host("client"), l.Host("server"), l.Switch("lan")
			lan.Plug(client, "eth0", "10.0.0.1/24")
			lan.Plug(server, "eth0", "10.0.0.2/24")
			server.ServeWeb(80)
			lab.Binary(t)
			program := filepath.Join(l.Dir, "agent")
			packed := lab.Root(t) + "/capture/remote/agents/linux-" + arch + ".gz"
			unpack := exec.Command("sh", "-c", `gzip -dc <"$0" >"$1" && chmod +x "$1"`, packed, program)
			if err := unpack.Run(); err != nil {
				t.Fatal(err)
			}

			cmd := client.Command(emulator, program, agent.ModeServe)
			requests, _ := cmd.StdinPipe()
			answers, answering := io.Pipe()
			defer answers.Close()
			cmd.Stdout, cmd.Stderr = answering, os.Stderr
			client.StartCommand(cmd)
			s := &session{T: t, out: stream.NewWriter(requests), in: stream.NewReader(answers), files: map[string]string{}}
			s.ask(stream.KindPrepare, stream.Plan{Follow: true, DropReasons: true}, stream.KindReady)
			s.ask(stream.KindStart, stream.Start{}, stream.KindStarted)
			var exit stream.Exit
			command := stream.Command{Args: []string{"curl", "-s", "http://10.0.0.2"}, LoginPID: 1}
			err := json.Unmarshal(s.ask(stream.KindRun, command, stream.KindExited), &exit)
			if err != nil || exit.Status != 0 || exit.Error != "" {
				t.Errorf("the command: %+v, %v", exit, err)
			}
			s.ask(stream.KindStop, nil, stream.KindStopped)

			named := strings.Contains(strings.Join(s.links, ""), `"eth0"`)
			if s.syns != 1 || !named || !strings.Contains(s.files[host.LinksFile], "10.0.0.1") {
				t.Errorf("%d SYNs on %q, with the links %s", s.syns, s.links, s.files[host.LinksFile])
			}
		})
	}
}
