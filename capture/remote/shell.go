package remote

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"time"
)

const (
	// tailLen is how much stray text is kept to explain a failure.
	tailLen = 4 << 10
	// exitGrace is how long a shell has to end by itself once its input is closed.
	exitGrace = 500 * time.Millisecond
)

// shell is a POSIX shell on a host that reads its commands from standard input. Scripts report on standard error, in
// lines that carry a random mark, so that nothing a login script prints is taken for a report. Standard output is left
// for one binary stream, which begins after the mark too.
type shell struct {
	mark    string
	process *os.Process
	stdin   *os.File
	stdout  *os.File
	stream  *bufio.Reader
	begun   chan struct{} // closed when stream is at its beginning, or its end
	events  chan event    // closed at the end of standard error
	exited  chan struct{}
	status  error // valid once exited
	closing chan struct{}
	close   func()

	mu      sync.Mutex
	text    []byte // unmarked, since the last event
	textCap int
	output  io.Writer // takes unmarked text instead, if it is set
}

// event is a marked line: a word, the rest, and the unmarked text that came before.
type event struct {
	word, rest string
	text       []byte
}

// startShell runs a transport. A detached one has no terminal, so Ctrl-C does not reach it.
func startShell(via transport, detached bool) (*shell, error) {
	argv := via.argv
	if !detached {
		argv = append([]string{"/bin/sh", "-c", `trap '' INT HUP; exec "$@"`, "sh"}, argv...)
	}
	var ours, theirs [3]*os.File
	for i := range ours {
		r, w, err := os.Pipe()
		if err != nil {
			return nil, err
		}
		if ours[i], theirs[i] = r, w; i == 0 {
			ours[i], theirs[i] = w, r
		}
		defer theirs[i].Close()
	}
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = theirs[0], theirs[1], theirs[2]
	cmd.Env, cmd.SysProcAttr = append(os.Environ(), via.env...), &syscall.SysProcAttr{Setsid: detached}
	if err := cmd.Start(); err != nil {
		return nil, errors.Join(err, ours[0].Close(), ours[1].Close(), ours[2].Close())
	}
	s := &shell{
		mark: "synpath-" + rand.Text()[:12], process: cmd.Process, textCap: tailLen,
		stdin: ours[0], stdout: ours[1], stream: bufio.NewReader(ours[1]),
		begun: make(chan struct{}), events: make(chan event), exited: make(chan struct{}), closing: make(chan struct{}),
	}
	s.close = sync.OnceFunc(func() { s.end(detached) })
	go s.skipToStream()
	go s.readEvents(ours[2])
	go func() {
		s.status = cmd.Wait()
		// ssh's ControlPersist leaves a process that holds the pipe open.
		_ = ours[2].SetReadDeadline(time.Now().Add(time.Second))
		close(s.exited)
	}()
	return s, nil
}

func (s *shell) skipToStream() {
	defer close(s.begun)
	for {
		line, err := s.stream.ReadSlice('\n')
		if err != nil && !errors.Is(err, bufio.ErrBufferFull) || string(line) == s.mark+"\n" {
			return
		}
	}
}

// Read reads the binary stream.
func (s *shell) Read(b []byte) (int, error) {
	<-s.begun
	return s.stream.Read(b)
}

func (s *shell) readEvents(stderr *os.File) {
	defer stderr.Close()
	defer close(s.events)
	for lines := bufio.NewReaderSize(stderr, 64<<10); ; {
		line, err := lines.ReadSlice('\n')
		text, report, marked := bytes.Cut(line, []byte("@"+s.mark+" "))
		if text = s.addText(text, marked); marked {
			word, rest, _ := strings.Cut(strings.TrimSpace(string(report)), " ")
			select {
			case s.events <- event{word, rest, text}:
			case <-s.closing:
			}
		}
		if err != nil && !errors.Is(err, bufio.ErrBufferFull) {
			return
		}
	}
}

func (s *shell) addText(text []byte, take bool) (taken []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.output != nil {
		_, _ = s.output.Write(text) // a broken link shows elsewhere
	} else {
		s.text = append(s.text, text...)
		s.text = s.text[max(len(s.text)-s.textCap, 0):]
	}
	if take {
		taken, s.text = s.text, nil
	}
	return taken
}

// divert sends unmarked text to output, or if that is nil keeps so much of it for the next event.
func (s *shell) divert(output io.Writer, textCap int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.output, s.textCap = output, textCap
}

// send writes one command line. In it, `say WORD...` reports an event.
func (s *shell) send(format string, args ...any) {
	_, _ = fmt.Fprintf(s.stdin, format+"\n", args...) // a dead shell shows in next
}

// prelude defines what scripts use. It never holds the @ and the mark together, so an echo of it is no event.
func (s *shell) prelude() string {
	const functions = `say() { printf '@%s %s\n' $mark "$*" >&2; }; begin() { printf '\n%s\n' $mark; }`
	return "nl='\n'; mark=" + s.mark + "; " + functions
}

var errNoAnswer = errors.New("no answer")

// next returns the next event. A timeout of 0 is none.
func (s *shell) next(ctx context.Context, timeout time.Duration) (event, error) {
	var expired <-chan time.Time
	if timeout > 0 {
		expired = time.After(timeout)
	}
	select {
	case e, ok := <-s.events:
		if !ok {
			return e, s.failure()
		}
		return e, nil
	case <-expired:
		return event{}, withDetail(fmt.Errorf("%w for %v", errNoAnswer, timeout), s.addText(nil, true))
	case <-ctx.Done():
		return event{}, context.Cause(ctx)
	}
}

// failure explains why the shell has ended.
func (s *shell) failure() error {
	s.close()
	for range s.events { //nolint:revive // all of its text has been read once the channel is closed
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	ending := "the connection closed"
	select {
	case <-s.exited:
		if s.status != nil {
			ending += " (" + s.status.Error() + ")"
		}
	default:
	}
	return errors.New(cmp.Or(lastLines(s.text), ending))
}

func withDetail(summary error, text []byte) error {
	if detail := lastLines(text); detail != "" {
		return fmt.Errorf("%w: %s", summary, detail)
	}
	return summary
}

// lastLines returns the end of what a program printed, on one line.
func lastLines(text []byte) string {
	const maxLines, maxLen = 2, 300
	lines := strings.FieldsFunc(string(text[max(len(text)-tailLen, 0):]), func(r rune) bool { return r == '\n' || r == '\r' })
	joined := strings.TrimSpace(strings.Join(lines[max(len(lines)-maxLines, 0):], " "))
	return strings.ToValidUTF8(joined[:min(len(joined), maxLen)], "")
}

// end closes the shell's input, which ends whatever runs on the host, and makes sure that the local process goes too.
func (s *shell) end(detached bool) {
	close(s.closing)
	_ = s.stdin.Close()
	_ = s.stdout.Close()
	for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL} {
		select {
		case <-s.exited:
			return
		case <-time.After(exitGrace):
		}
		if detached {
			_ = syscall.Kill(-s.process.Pid, signal) // with a ProxyCommand's process
		}
		_ = s.process.Signal(signal)
	}
}

// quote writes words for a shell that has read the prelude, on one line.
func quote(words ...string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		quoted[i] = "'" + strings.NewReplacer("'", `'\''`, "\n", `'"$nl"'`).Replace(word) + "'"
	}
	return strings.Join(quoted, " ")
}
