package remote

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"synpath/internal/janitor"
)

// AskpassName is the name under which ssh runs synpath to ask a question.
const AskpassName = "synpath-askpass"

const (
	socketName = "socket"
	// maxTempDirLen keeps the socket's path within the 104 bytes that macOS allows.
	maxTempDirLen = 60
	// maxQueueTime leaves half of the two minutes that sshd gives a login, after which it counts that login as failed.
	maxQueueTime = time.Minute
	// An answer starts with one of these bytes.
	answerGiven, answerRefused = '+', '-'
)

// queuedTooLong is why a login was ended, to be made again alone.
const queuedTooLong = "its question waited too long behind others"

// askpassServer lets many ssh processes log in at once, and puts their questions to the user one at a time. Without it, an
// ssh that has no terminal sends empty passwords, and BatchMode does not stop that on a jump host.
type askpassServer struct {
	program  string
	terminal *sync.Mutex
	close    func()

	open     atomic.Int64 // questions that have no answer yet
	answered atomic.Int64 // Unix nanoseconds of the last answer
}

func startAskpassServer(terminal *sync.Mutex) (*askpassServer, error) {
	parent := os.TempDir()
	if len(parent) > maxTempDirLen {
		parent = "/tmp"
	}
	dir, remove, err := janitor.TempDir(parent)
	if err != nil {
		return nil, err
	}
	s := &askpassServer{terminal: terminal}
	var listener net.Listener
	self, err := os.Executable()
	if err == nil {
		s.program, err = filepath.Abs(filepath.Join(dir, AskpassName))
	}
	if err = cmp.Or(err, os.Symlink(self, s.program)); err == nil {
		listener, err = net.Listen("unix", filepath.Join(dir, socketName))
	}
	if err != nil {
		remove()
		return nil, err
	}
	ctx, cancel := context.WithCancel(context.Background())
	s.close = func() {
		cancel()
		_ = listener.Close()
		terminal.Lock() // an open question first turns the terminal's echo back on
		defer terminal.Unlock()
		remove()
	}
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go s.serve(ctx, conn)
		}
	}()
	return s, nil
}

// environment makes ssh use the server. Before OpenSSH 8.4, that takes a DISPLAY.
func (s *askpassServer) environment() []string {
	return []string{"SSH_ASKPASS=" + s.program, "SSH_ASKPASS_REQUIRE=force", "DISPLAY=" + cmp.Or(os.Getenv("DISPLAY"), "none")}
}

// keptUserBusy reports whether a question is open, or was answered within the time. A login's time limit then starts again.
func (s *askpassServer) keptUserBusy(within time.Duration) bool {
	return s.open.Load() > 0 || time.Since(time.Unix(0, s.answered.Load())) < within
}

func (s *askpassServer) serve(ctx context.Context, conn net.Conn) {
	defer conn.Close()
	s.open.Add(1)
	defer s.open.Add(-1)
	request, _ := io.ReadAll(conn)
	kind, prompt, _ := strings.Cut(string(request), "\n")
	for queued := time.Now(); !s.terminal.TryLock(); time.Sleep(10 * time.Millisecond) {
		if time.Since(queued) > maxQueueTime {
			fmt.Fprintf(conn, "%c%s", answerRefused, queuedTooLong)
			return
		}
	}
	defer s.terminal.Unlock()
	answer, err := answerSSH(ctx, kind, prompt)
	if err != nil {
		fmt.Fprintf(conn, "%c%v", answerRefused, err)
		return
	}
	s.answered.Store(time.Now().UnixNano())
	fmt.Fprintf(conn, "%c%s", answerGiven, answer)
}

// answerSSH asks on the terminal, or with the user's own SSH_ASKPASS. The kind is ssh's SSH_ASKPASS_PROMPT.
func answerSSH(ctx context.Context, kind, prompt string) (answer string, err error) {
	isHostKey, program := strings.Contains(prompt, "(yes/no"), os.Getenv("SSH_ASKPASS")
	prefersProgram := os.Getenv("SSH_ASKPASS_REQUIRE") == "force" || os.Getenv("SSH_ASKPASS_REQUIRE") == "prefer"
	switch {
	case ctx.Err() != nil:
		err = ctx.Err()
	case kind == "none": // only a message, such as to touch a security key
		fmt.Fprintln(os.Stderr, withoutControlCodes(prompt))
	case program != "" && (prefersProgram || !hasTerminal()):
		answer, err = askProgram(ctx, program, prompt)
	case hasTerminal():
		answer, err = askTerminal(ctx, withoutControlCodes(prompt), isHostKey || kind == "confirm")
	case isHostKey:
		answer = "no"
	case !strings.HasPrefix(prompt, "Enter passphrase"): // with no passphrase, ssh goes on to its next key
		err = fmt.Errorf("ssh asks %q, and there is no terminal to ask on", strings.TrimSpace(prompt))
	}
	if err == nil && answer == "" && strings.Contains(strings.ToLower(prompt), "password") {
		err = errors.New("no password was given")
	}
	return answer, err
}

func askProgram(ctx context.Context, program, prompt string) (string, error) {
	answer, err := exec.CommandContext(ctx, program, prompt).Output()
	return string(bytes.TrimRight(answer, "\r\n")), err
}

// AskpassMain is the program that ssh runs for a question. It returns the exit status.
func AskpassMain(args []string) int {
	ssh, answer := os.Getppid(), []byte{}
	address := &net.UnixAddr{Name: filepath.Join(filepath.Dir(args[0]), socketName)}
	if conn, err := net.DialUnix("unix", nil, address); err == nil {
		fmt.Fprintf(conn, "%s\n%s", os.Getenv("SSH_ASKPASS_PROMPT"), strings.Join(args[1:], " "))
		_ = conn.CloseWrite()
		answer, _ = io.ReadAll(conn)
	}
	if text, given := bytes.CutPrefix(answer, []byte{answerGiven}); given {
		fmt.Printf("%s\n", text)
		return 0
	}
	fmt.Fprintf(os.Stderr, "%s\n", bytes.TrimPrefix(answer, []byte{answerRefused}))
	// If this program only failed, ssh would send an empty password, and the host would count a failed login.
	if os.Getppid() == ssh && ssh > 1 {
		_ = syscall.Kill(ssh, syscall.SIGKILL)
	}
	return 1
}
