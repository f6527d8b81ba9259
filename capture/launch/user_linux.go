package launch

import (
	"context"
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"

	"synpath/capture/stream"
)

// prepare moves the calling thread into the command's namespaces, and returns the login user's process attributes.
func prepare(ctx context.Context, command *stream.Command) (*syscall.ProcAttr, error) {
	attributes, err := attributesOf(command.LoginPID)
	if err != nil {
		return nil, fmt.Errorf("read the login user's identity: %w", err)
	}
	return attributes, Enter(ctx, command.Place)
}

func attributesOf(pid int) (*syscall.ProcAttr, error) {
	status, err := os.ReadFile(procPath(pid, "status"))
	if err != nil {
		return nil, err
	}
	uids, gids := statusNumbers(status, "Uid"), statusNumbers(status, "Gid")
	if len(uids) == 0 || len(gids) == 0 {
		return nil, fmt.Errorf("%s names no user", procPath(pid, "status"))
	}
	attributes := &syscall.ProcAttr{Env: os.Environ(), Sys: &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}}
	if int(uids[0]) != os.Geteuid() {
		attributes.Sys.Credential = &syscall.Credential{Uid: uids[0], Gid: gids[0], Groups: statusNumbers(status, "Groups")}
	}
	// sudo keeps the directory, but not the environment. Root in a container may lack the right to read it.
	if environ, err := os.ReadFile(procPath(pid, "environ")); err == nil {
		attributes.Env = strings.FieldsFunc(string(environ), func(r rune) bool { return r == 0 })
	}
	return attributes, nil
}

func statusNumbers(status []byte, key string) (numbers []uint32) {
	_, line, _ := strings.Cut(string(status), "\n"+key+":")
	line, _, _ = strings.Cut(line, "\n")
	for field := range strings.FieldsSeq(line) {
		if number, err := strconv.ParseUint(field, 10, 32); err == nil {
			numbers = append(numbers, uint32(number))
		}
	}
	return numbers
}

func procPath(pid int, name string) string { return "/proc/" + strconv.Itoa(pid) + "/" + name }
