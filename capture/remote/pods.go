package remote

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"synpath/internal/janitor"
	"synpath/internal/shellword"
)

// DefaultImage is the Kubernetes project's busybox. It runs privileged, so it is pinned by its digest.
const DefaultImage = "registry.k8s.io/e2e-test-images/busybox:1.36.1-1" +
	"@sha256:a9155b13325b2abef48e71de77bb8ac015412a566829f621d06bfae5c699b1b9"

const (
	// podLabel is on every pod of synpath's. runLabel tells one run's pods from another's.
	podLabel = "app.kubernetes.io/managed-by=synpath"
	runLabel = "synpath/run"
	// podStartTimeout allows for a slow pull of a large image.
	podStartTimeout = 2 * time.Minute
	// deleteTimeout bounds the wait for an API server that has gone since the start.
	deleteTimeout = 10 * time.Second
)

// Pods reaches a cluster's nodes without ssh, through a privileged pod on each.
type Pods struct {
	Kubectl *Kubectl
	Image   string
	// Namespace is "" for the context's own.
	Namespace string
	// Lifetime is when the kubelet ends a pod at the latest.
	Lifetime time.Duration
	// Printf tells the user what is created.
	Printf func(format string, args ...any)

	setUp    sync.Once
	setUpErr error
	run      string
	dismiss  func()
	sweeping sync.WaitGroup
	created  atomic.Bool
}

// check refuses settings that could not work for any node.
func (p *Pods) check() error {
	if p.Kubectl.host != nil {
		return errors.New("--via-pods needs kubectl on this machine's PATH, and does not work with --kube-host")
	}
	return nil
}

func (p *Pods) argv(args ...string) []string {
	argv := append([]string{"kubectl"}, p.Kubectl.flags...)
	if p.Namespace != "" {
		argv = append(argv, "--namespace="+p.Namespace)
	}
	return append(argv, args...)
}

func (p *Pods) command(ctx context.Context, args ...string) (cmd *exec.Cmd, stderr *bytes.Buffer) {
	argv := p.argv(args...)
	cmd, stderr = exec.CommandContext(ctx, argv[0], argv[1:]...), &bytes.Buffer{}
	cmd.Stderr, cmd.WaitDelay = stderr, time.Second
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // so that a second Ctrl-C does not stop the deletion
	return cmd, stderr
}

// kubectl returns the standard output. Its error is kubectl's own message.
func (p *Pods) kubectl(ctx context.Context, input []byte, args ...string) ([]byte, error) {
	cmd, stderr := p.command(ctx, args...)
	cmd.Stdin = bytes.NewReader(input)
	output, err := cmd.Output()
	if message := lastLines(stderr.Bytes()); err != nil && message != "" {
		err = errors.New(message)
	}
	return output, err
}

func (p *Pods) deleteArgs() []string {
	return []string{"delete", "pods", "--wait=false", "--request-timeout=" + deleteTimeout.String(), "-l", runLabel + "=" + p.run}
}

// prepare runs before the first pod is made. It arranges that the pods are deleted even if synpath is killed.
func (p *Pods) prepare(ctx context.Context) error {
	p.setUp.Do(func() {
		p.run = strings.ToLower(rand.Text()[:8])
		// The second time is for a pod whose creation was still on its way.
		remove := shellword.Join(p.argv(p.deleteArgs()...)...)
		p.dismiss, p.setUpErr = janitor.OnDeath(remove + "; sleep 3; " + remove)
		p.sweeping.Go(func() { p.deleteLeftovers(ctx) })
	})
	return p.setUpErr
}

// deleteLeftovers deletes the pods of earlier runs that have ended or never started. Another user's run may be going on.
func (p *Pods) deleteLeftovers(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), deleteTimeout)
	defer cancel()
	output, _ := p.kubectl(ctx, nil, "get", "pods", "-l", podLabel, "-o", "json") // the run's own steps report errors
	var list struct{ Items []podStatus }
	_ = json.Unmarshal(output, &list)
	var names []string
	for _, pod := range list.Items {
		neverStarted := pod.Status.Phase == "Pending" && time.Since(pod.Metadata.CreationTimestamp) > 2*podStartTimeout
		if pod.Metadata.Labels[runLabel] != p.run && (pod.hasEnded() || neverStarted) {
			names = append(names, pod.Metadata.Name)
		}
	}
	if len(names) == 0 {
		return
	}
	if _, err := p.kubectl(ctx, nil, append([]string{"delete", "pods", "--wait=false"}, names...)...); err == nil {
		p.Printf("deleted pods that an earlier run left: %s", strings.Join(names, ", "))
	}
}

// transportTo makes a pod on the node, and waits until it runs.
func (p *Pods) transportTo(ctx context.Context, node string) (transport, error) {
	if err := p.prepare(ctx); err != nil {
		return transport{}, err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, podStartTimeout, errPodTimeout)
	defer cancel()
	created, err := p.kubectl(ctx, p.manifest(node), "create", "--validate=false", "-f", "-", "-o", "json")
	var pod podStatus
	if err == nil {
		err = json.Unmarshal(created, &pod)
	}
	if err != nil {
		return transport{}, fmt.Errorf("create its pod: %w", err)
	}
	p.created.Store(true)
	imageName, _, _ := strings.Cut(p.Image, "@")
	p.Printf("created the privileged pod %s/%s on %s, from %s; it is deleted at the end",
		pod.Metadata.Namespace, pod.Metadata.Name, node, imageName)
	if err := p.waitUntilRunning(ctx, &pod); err != nil {
		return transport{}, err
	}
	return transport{argv: p.argv("exec", "-i", pod.Metadata.Name, "-c", containerName, "--", "sh", "-c", sessionScript)}, nil
}

var errPodTimeout = fmt.Errorf("its pod did not start in %v", podStartTimeout)

// kubeletTimeout is how long a kubelet may take to say anything about a new pod. An idle one takes under a second, but
// a node with a fault is often a busy one.
const kubeletTimeout = 45 * time.Second

func (p *Pods) waitUntilRunning(ctx context.Context, pod *podStatus) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	kubeletSilent := time.AfterFunc(kubeletTimeout, func() {
		cancel(errors.New("the node's kubelet did not take the pod: if the node is not ready, reach it by ssh with --hosts"))
	})
	defer kubeletSilent.Stop()
	cmd, stderr := p.command(ctx, "get", "pod", pod.Metadata.Name, "--watch", "-o", "json",
		"--request-timeout="+(2*podStartTimeout).String())
	output, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return err
	}
	for updates := json.NewDecoder(output); err == nil && pod.Status.Phase != "Running"; {
		if *pod = (podStatus{}); updates.Decode(pod) != nil {
			_ = cmd.Wait()
			if ctx.Err() != nil {
				return context.Cause(ctx)
			}
			return withDetail(errors.New("watch its pod"), stderr.Bytes())
		}
		if err = pod.problem(); len(pod.Status.ContainerStatuses) > 0 {
			kubeletSilent.Stop()
		}
	}
	cancel(nil)
	_ = cmd.Wait() // it was killed
	return err
}

// explainRefusal adds the cure to an error from the API server.
func explainRefusal(err error) error {
	switch {
	case mentions(err, "violates PodSecurity"):
		return errors.New("this namespace's Pod Security level forbids privileged pods: " +
			"name one that allows them, as with --agent-namespace kube-system")
	case mentions(err, "cannot create resource", "cannot get resource", "cannot list resource", "cannot watch resource"):
		return fmt.Errorf("%w: --via-pods needs the rights to create, get, list, watch and delete pods, "+
			"and to create pods/exec, "+
			"in one namespace (--agent-namespace)", err)
	case mentions(err, "admission", "Admission", "forbidden", "Forbidden"):
		return fmt.Errorf("%w: name a namespace that allows privileged pods with --agent-namespace, or use ssh", err)
	}
	return err
}

// close deletes the pods of this run.
func (p *Pods) close() {
	if p.dismiss == nil {
		return
	}
	defer p.dismiss()
	p.sweeping.Wait()
	ctx, cancel := context.WithTimeout(context.Background(), 2*deleteTimeout)
	defer cancel()
	if _, err := p.kubectl(ctx, nil, p.deleteArgs()...); err != nil && p.created.Load() {
		p.Printf("the pods were not deleted (%v); they end by themselves, and the next run deletes them", err)
	}
	p.dismiss = nil
}

// flags returns what reaches the nodes in the same way again.
func (p *Pods) flags() []string {
	flags := []string{"--via-pods"}
	if p.Image != DefaultImage {
		flags = append(flags, "--image", p.Image)
	}
	if p.Namespace != "" {
		flags = append(flags, "--agent-namespace", p.Namespace)
	}
	return flags
}
