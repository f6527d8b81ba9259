package fleet

import (
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"
	"unicode"

	"synpath/capture/host"
	"synpath/capture/pcapfile"
	"synpath/capture/stream"
	"synpath/trace/console"
)

func hasControlCode(text string) bool {
	return strings.ContainsFunc(text, func(r rune) bool { return unicode.IsControl(r) && r != '\n' && r != '\t' })
}

// Whatever a host sends, its folder holds only known files and a capture that opens, and the terminal gets only text.
func FuzzAgentStream(f *testing.F) {
	var seed bytes.Buffer
	out := stream.NewWriter(&seed)
	_ = errors.Join(
		out.SendJSON(stream.KindReady, stream.Ready{}), out.SendJSON(stream.KindLink, stream.Link{Name: "eth0"}),
		out.Send(stream.KindPackets, (&stream.Packet{WireLen: 60, Data: make([]byte, 40)}).AppendTo(nil)),
		out.Send(stream.KindOutput, []byte("\x1b[2J")), out.Send(stream.KindNotice, []byte("note")),
		out.SendFile(host.LinksFile, []byte("[]")), out.SendJSON(stream.KindStatus, stream.Status{Clock: 1}))
	f.Add(bytes.Clone(seed.Bytes()))
	_ = out.SendFile("../x", nil)
	f.Add(seed.Bytes())

	const packetFile = "any.pcapng"
	f.Fuzz(func(t *testing.T, sent []byte) {
		var room atomic.Int64
		var terminal strings.Builder
		room.Store(1 << 20)
		dir := t.TempDir()
		p := &Host{store: newStore(filepath.Join(dir, "a"), &room, ""), replies: make(chan reply, 1), halt: func(error) {}}
		p.dropWatch = &dropWatch{}
		p.output.Store(&console.Console{Out: &terminal})
		if err := p.store.beginFile(packetFile, 1); err != nil {
			t.Fatal(err)
		}
		_ = p.receive(bytes.NewReader(sent), time.NewTimer(time.Hour))
		_ = p.store.close()

		top, _ := os.ReadDir(dir)
		files, _ := os.ReadDir(p.store.dir)
		for _, file := range files {
			if len(top) != 1 || file.Name() != packetFile && !host.IsStateFile(file.Name()) {
				t.Errorf("it wrote %s, beside %v", file.Name(), top)
			}
		}
		content, _ := os.ReadFile(filepath.Join(p.store.dir, packetFile))
		reader, err := pcapfile.NewReader(bytes.NewReader(content), make([]byte, 1<<10))
		for err == nil {
			_, err = reader.Next()
		}
		if !errors.Is(err, io.EOF) || hasControlCode(terminal.String()) {
			t.Errorf("the capture ends with %v; the terminal got %q", err, &terminal)
		}
	})
}

func TestSize(t *testing.T) {
	for text, want := range map[string]string{"500M": "500MB", "2g": "2GB", "1.5GiB": "1.5GB", "2097152": "2MB", "10": "",
		"M": "", "-1G": "", "NaN": ""} {
		var size Size
		if err := size.Set(text); (err != nil) != (want == "") || err == nil && size.String() != want {
			t.Errorf("%s: got %v, %v", text, size, err)
		}
	}
}
