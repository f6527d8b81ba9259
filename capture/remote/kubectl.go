package remote

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"sync"
	"time"
)

// maxAnswer bounds what one command on a host may print.
const maxAnswer = 1 << 30

// findKubectl prefers the login user's own configuration. Home clusters often have only root's.
const findKubectl = `kubectl=kubectl; if [ -z "$KUBECONFIG" ] && [ ! -e ~/.kube/config ]; then
	for config in /etc/kubernetes/admin.conf /etc/rancher/k3s/k3s.yaml /etc/rancher/rke2/rke2.yaml; do
		if [ -r $config ]; then kubectl="kubectl --kubeconfig=$config"
		elif [ -e $config ]; then kubectl="sudo -n $(command -v kubectl || echo kubectl) --kubeconfig=$config"; fi
	done
fi; PATH=$PATH:/usr/local/bin:/snap/bin`

// Kubectl runs kubectl on this machine, or on a host through one login.
type Kubectl struct {
	flags []string
	host  *Target

	turn  sync.Mutex
	login *login
}

// NewKubectl takes the flags' values, any of which may be "". The host may be the name of one of the targets.
func NewKubectl(config, kubeContext, host string, targets []Target) (*Kubectl, error) {
	k := &Kubectl{}
	if config != "" {
		k.flags = append(k.flags, "--kubeconfig="+config)
	}
	if kubeContext != "" {
		k.flags = append(k.flags, "--context="+kubeContext)
	}
	if host == "" {
		return k, nil
	}
	target, err := ParseTarget(host)
	if at := slices.IndexFunc(targets, func(t Target) bool { return t.Name == host }); at >= 0 {
		target = targets[at]
	}
	k.host = &target
	return k, err
}

// Connect logs in to the host, if there is one.
func (k *Kubectl) Connect(ctx context.Context, dialer *Dialer) (err error) {
	if k.host == nil {
		return nil
	}
	if k.login, err = dialer.logIn(ctx, *k.host, false, findKubectl); err != nil {
		return fmt.Errorf("cannot log in to %s for kubectl: %w", k.host.Name, err)
	}
	k.login.divert(nil, maxAnswer)
	return nil
}

// Run returns kubectl's standard output.
func (k *Kubectl) Run(ctx context.Context, args ...string) ([]byte, error) {
	args = slices.Concat(k.flags, args)
	if k.login != nil {
		return k.runOnHost(ctx, args)
	}
	cmd := exec.CommandContext(ctx, "kubectl", args...)
	cmd.WaitDelay = time.Second // an auth plug-in may hold its output open
	output, err := cmd.Output()
	if failed, ok := errors.AsType[*exec.ExitError](err); ok && len(failed.Stderr) > 0 {
		err = errors.New(string(bytes.TrimSpace(failed.Stderr)))
	}
	return output, err
}

func (k *Kubectl) runOnHost(ctx context.Context, args []string) ([]byte, error) {
	k.turn.Lock()
	defer k.turn.Unlock()
	k.login.send(`complaint=$($kubectl %s 3>&2 2>&1 >&3 </dev/null); say status $?; printf %%s "$complaint" >&2; say done`,
		quote(args...))
	output, err := k.login.next(ctx, 0)
	var complaint event
	if err == nil {
		complaint, err = k.login.next(ctx, 0)
	}
	switch {
	case err != nil:
		k.login.close()
		return nil, err
	case output.rest != "0":
		return output.text, errors.New(string(bytes.TrimSpace(complaint.text)))
	}
	return output.text, nil
}

// Close ends the login.
func (k *Kubectl) Close() {
	if k.login != nil {
		k.login.close()
	}
}
