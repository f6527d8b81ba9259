package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"os/exec"
	"strings"
	"sync"
	"time"
)

// How long each step may take.
const (
	// answerTimeout is short, since a dead API server is a common reason to run synpath.
	answerTimeout = 3 * time.Second
	// credentialTimeout leaves time to log in with a browser.
	credentialTimeout = 2 * time.Minute
	smallTimeout      = 5 * time.Second
	listTimeout       = 30 * time.Second
)

// Kubectl runs kubectl with these arguments and returns its standard output. It must be safe for concurrent use and end
// with its context, and its error should hold kubectl's standard error.
type Kubectl = func(ctx context.Context, args ...string) ([]byte, error)

// Getter returns the API server's answer for a path. Its errors read like kubectl's.
type Getter = func(ctx context.Context, path string) ([]byte, error)

// Client reads a cluster through kubectl. It asks by path, which spares kubectl its discovery and its slow printing.
// Discovery waits for every broken add-on.
type Client struct {
	Run Kubectl
	// OneAtATime means that calls of Run take turns.
	OneAtATime bool
	// StartProxy, if set, starts one kubectl that serves all requests. It is called only if the context has a
	// credential plug-in, which would otherwise run for each of them.
	StartProxy func(ctx context.Context) (Getter, error)

	connectOnce sync.Once
	failure     error
	getter      Getter
	// prefix is the path of the server's URL, as behind Rancher, if kubectl leaves that out of a request.
	prefix    string
	namespace string
	// overhead is how long kubectl takes before it asks the server.
	overhead time.Duration
	// groups has the path of each API group's preferred version.
	groups map[string]string
}

// contextFields prints three lines about the current context.
const contextFields = `jsonpath={.clusters[0].cluster.server}{"\n"}{.contexts[0].context.namespace}{"\n"}` +
	`{.users[0].user.exec.command}`

// connect reads kubectl's configuration and checks that the server answers. Only the first call does anything.
func (c *Client) connect(ctx context.Context) error {
	c.connectOnce.Do(func() {
		var plugin string
		if plugin, c.failure = c.readContext(ctx); c.failure == nil {
			c.failure = c.readGroups(ctx, plugin)
		}
	})
	return c.failure
}

// readContext returns the credential plug-in's command, if there is one.
func (c *Client) readContext(ctx context.Context) (plugin string, err error) {
	// gcloud's kubectl asks the server for its version before any command, and so runs the plug-in even for this one.
	limited, cancel := context.WithTimeout(ctx, credentialTimeout)
	defer cancel()
	began := time.Now()
	output, err := c.Run(limited, "config", "view", "--minify", "-o", contextFields)
	switch {
	case errors.Is(err, exec.ErrNotFound):
		return "", errors.New("kubectl is not installed")
	case limited.Err() != nil:
		return "", errors.New("kubectl did not start in time")
	case err != nil: // Without a context, kubectl may still reach the cluster that it runs in. If not, a request says why.
		output = nil
	}
	c.overhead = time.Since(began)
	lines := strings.Split(strings.ReplaceAll(string(output), "\r", "")+"\n\n", "\n")
	c.namespace, plugin = lines[1], lines[2]
	if plugin != "" && c.StartProxy != nil {
		c.getter, _ = c.StartProxy(ctx) // If that fails, plain requests may still work, or else say why.
	}
	server, err := url.Parse(lines[0])
	hasPath := err == nil && server.Host != "" && strings.Trim(server.Path, "/") != ""
	if hasPath && (c.getter != nil || !c.keepsServerPath(limited)) {
		c.prefix = strings.TrimSuffix(server.EscapedPath(), "/")
	}
	return plugin, nil
}

// keepsServerPath is true from kubectl 1.34 on. In doubt it is false: a doubled path fails, while a missing one may
// lead to another cluster.
func (c *Client) keepsServerPath(ctx context.Context) bool {
	var version struct{ ClientVersion struct{ GitVersion string } }
	var major, minor int
	if output, err := c.Run(ctx, "version", "--client", "-o", "json"); err == nil && json.Unmarshal(output, &version) == nil {
		_, _ = fmt.Sscanf(version.ClientVersion.GitVersion, "v%d.%d", &major, &minor)
	}
	return major > 1 || minor >= 34
}

func (c *Client) readGroups(ctx context.Context, plugin string) error {
	timeout, began := answerTimeout, time.Now()
	if plugin != "" {
		timeout = credentialTimeout
	}
	output, err := c.get(ctx, "/apis", timeout)
	switch {
	case err != nil && plugin != "":
		return fmt.Errorf("%w (with the credential plug-in %s)", err, plugin)
	case err != nil:
		return err
	case plugin != "" && c.getter == nil: // The plug-in runs again for each request.
		c.overhead = time.Since(began)
	}
	var list struct {
		Groups []struct {
			Name             string
			PreferredVersion struct{ GroupVersion string }
		}
	}
	if json.Unmarshal(output, &list) != nil {
		return errors.New("kubectl did not print the server's API groups")
	}
	c.groups = map[string]string{}
	for _, group := range list.Groups {
		c.groups[group.Name] = "/apis/" + group.PreferredVersion.GroupVersion
	}
	return nil
}

func (c *Client) get(ctx context.Context, path string, timeout time.Duration) (output []byte, err error) {
	ctx, cancel := context.WithTimeout(ctx, c.overhead+timeout) // kubectl's --request-timeout does not bound a raw request
	defer cancel()
	if c.getter != nil {
		output, err = c.getter(ctx, c.prefix+path)
	} else {
		output, err = c.Run(ctx, "get", "--raw", c.prefix+path)
	}
	switch {
	case err == nil:
		return output, nil
	case ctx.Err() != nil:
		return nil, fmt.Errorf("no answer from the API server in %v", timeout)
	}
	text := err.Error()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && len(exit.Stderr) > 0 {
		text = string(exit.Stderr)
	}
	text = strings.TrimSpace(text) // Log lines come before the error itself.
	return nil, fmt.Errorf("%.300s", text[strings.LastIndexByte(text, '\n')+1:])
}

func (c *Client) objects(ctx context.Context, r resource) ([]*object, error) {
	output, err := c.get(ctx, r.path, r.timeout)
	if err != nil {
		return nil, err
	}
	return decodeObjects(output)
}
