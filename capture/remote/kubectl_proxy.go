package remote

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"synpath/capture/cluster"
)

// proxyScript runs `kubectl proxy` until descriptor 3 closes. So the proxy ends with synpath, however that ends. It keeps
// the terminal, where a credential plug-in may ask for a code.
const proxyScript = `dir=$1; shift; trap '' INT HUP QUIT; exec 4<&0
kubectl "$@" <&4 3<&- 4<&- &
exec >&-; read -r _ <&3; kill $! 2>/dev/null; wait; rm -rf "$dir"`

// startProxy starts a kubectl that holds the user's credential and passes on GET requests. It listens on a socket in a
// directory that no other user can enter.
func (k *Kubectl) startProxy(ctx context.Context) (cluster.Getter, error) {
	dir, err := os.MkdirTemp("", "synpath-")
	if err != nil {
		return nil, err
	}
	socket := filepath.Join(dir, "api")
	args := append([]string{"-c", proxyScript, "sh", dir}, k.flags...)
	args = append(args, "proxy", "--unix-socket="+socket, "--reject-methods=^(POST|PUT|PATCH|DELETE)$")
	cmd := exec.Command("/bin/sh", args...)
	theirs, ours, err := os.Pipe()
	if err != nil {
		return nil, errors.Join(err, os.Remove(dir))
	}
	defer theirs.Close()
	cmd.Stdin, cmd.Stderr, cmd.ExtraFiles = os.Stdin, os.Stderr, []*os.File{theirs}
	output, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return nil, errors.Join(err, ours.Close(), os.Remove(dir))
	}
	k.stopProxy = func() {
		ours.Close()
		_ = cmd.Wait()
	}
	defer context.AfterFunc(ctx, func() { ours.Close() })()
	if _, err := bufio.NewReader(output).ReadString('\n'); err != nil { // It prints a line once it listens.
		return nil, err
	}
	client := &http.Client{Transport: &http.Transport{DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", socket)
	}}}
	return func(ctx context.Context, path string) ([]byte, error) { return getFromProxy(ctx, client, path) }, nil
}

func getFromProxy(ctx context.Context, client *http.Client, path string) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://localhost"+path, nil)
	if err != nil {
		return nil, err
	}
	response, err := client.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("error from kubectl proxy (%s)", strings.ReplaceAll(http.StatusText(response.StatusCode), " ", ""))
	}
	return io.ReadAll(io.LimitReader(response.Body, maxAnswer))
}
