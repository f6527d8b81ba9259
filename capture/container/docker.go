//go:build linux

package container

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"
)

// maxAnswerBytes has room for the list of some thousand containers.
const maxAnswerBytes = 16 << 20

// dockerAPI sends GET requests to dockerd. It does without net/http, which would make the agent half as large again.
type dockerAPI struct {
	socket string
	// pidFiles show that dockerd is running. Otherwise systemd would start it for whoever connects to the socket.
	pidFiles []string
}

var docker = dockerAPI{"/var/run/docker.sock", []string{"/var/run/docker.pid", "/var/snap/docker/current/run/docker.pid"}}

func (d dockerAPI) get(ctx context.Context, path string, answer any) error {
	if !slices.ContainsFunc(d.pidFiles, func(name string) bool { _, err := os.Stat(name); return err == nil }) {
		return errors.New("dockerd is not running")
	}
	conn, err := new(net.Dialer).DialContext(ctx, "unix", d.socket)
	if err != nil {
		return err
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(runtimeTimeout)) // What fails here fails in the write too.
	// The answer to HTTP/1.0 is not chunked, and ends with the connection.
	if _, err := fmt.Fprintf(conn, "GET %s HTTP/1.0\r\nHost: docker\r\n\r\n", path); err != nil {
		return err
	}
	response, err := io.ReadAll(io.LimitReader(conn, maxAnswerBytes))
	if err != nil {
		return err
	}
	header, body, _ := bytes.Cut(response, []byte("\r\n\r\n"))
	if _, status, _ := bytes.Cut(header, []byte(" ")); !bytes.HasPrefix(status, []byte("200")) {
		return fmt.Errorf("dockerd answered %.3s", status)
	}
	return json.Unmarshal(body, answer)
}

func (d dockerAPI) container(ctx context.Context, name string) (*containerJSON, error) {
	c := &containerJSON{}
	return c, d.get(ctx, "/containers/"+url.PathEscape(name)+"/json", c)
}

func (d dockerAPI) network(ctx context.Context, name string) (*networkJSON, error) {
	n := &networkJSON{}
	return n, d.get(ctx, "/networks/"+url.PathEscape(name), n)
}

type listedContainer struct{ Names []string }

func (c listedContainer) name() string {
	if len(c.Names) == 0 {
		return ""
	}
	return strings.TrimPrefix(c.Names[0], "/")
}

// list returns the running containers that pass a filter of `docker ps`.
func (d dockerAPI) list(ctx context.Context, filter string, values ...string) (found []listedContainer) {
	filters, _ := json.Marshal(map[string][]string{filter: values})
	_ = d.get(ctx, "/containers/json?filters="+url.QueryEscape(string(filters)), &found) // Most hosts have no Docker.
	return found
}

func (d dockerAPI) mainProcesses(ctx context.Context, listed []listedContainer) (pids []int) {
	for _, each := range listed {
		if c, err := d.container(ctx, each.name()); err == nil && c.State.Pid != 0 {
			pids = append(pids, c.State.Pid)
		}
	}
	return pids
}

// Publishing returns the main process of each Docker container that publishes one of the ports on the host.
func Publishing(ctx context.Context, ports []uint16) []int {
	var values []string
	for _, port := range ports {
		values = append(values, strconv.Itoa(int(port))+"/tcp", strconv.Itoa(int(port))+"/udp")
	}
	if len(values) == 0 {
		return nil
	}
	return docker.mainProcesses(ctx, docker.list(ctx, "publish", values...))
}

// OfService returns the main process of each Docker container of a Compose service.
func OfService(ctx context.Context, service string) []int {
	return docker.mainProcesses(ctx, docker.list(ctx, "label", "com.docker.compose.service="+service))
}

// Called returns the main process of each Docker container that has a name, as its own or as that of its Compose service.
func Called(ctx context.Context, name string) []int {
	if c, err := docker.container(ctx, name); err == nil && c.Name == "/"+name && c.State.Pid != 0 {
		return []int{c.State.Pid}
	}
	return OfService(ctx, name)
}
