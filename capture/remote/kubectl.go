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

	"synpath/capture/cluster"
)

// maxAnswer bounds what one command on a host may print.
const maxAnswer = 1 << 30

// findKubectl sets $kubectl. RKE2 keeps it off the PATH, and k3s, k0s and MicroK8s have it as a subcommand. The login
// user's own configuration comes first. Home clusters often have only root's.
const findKubectl = `PATH=$PATH:/usr/local/bin:/snap/bin:/var/lib/rancher/rke2/bin:/opt/bin; kubectl=$(command -v kubectl)
for tool in k3s k0s microk8s; do
	if [ -z "$kubectl" ] && found=$(command -v $tool); then kubectl="$found kubectl"; fi
done
if [ -z "$kubectl" ]; then kubectl=kubectl
elif [ -z "$KUBECONFIG" ] && [ ! -e ~/.kube/config ]; then
	for config in /etc/rancher/rke2/rke2.yaml /etc/rancher/k3s/k3s.yaml /etc/kubernetes/admin.conf \
		/var/lib/k0s/pki/admin.conf /var/snap/microk8s/current/credentials/client.config; do
		if [ -r $config ]; then kubectl="$kubectl --kubeconfig=$config"; break
		elif [ -e $config ] || { [ -d ${config%/*} ] && [ ! -x ${config%/*} ] && sudo -n test -e $config 2>/dev/null; }; then
			kubectl="sudo -n $kubectl --kubeconfig=$config"; break
		fi
	done
fi`

// statusNotFound is a shell's exit status for a missing command.
const statusNotFound = "127"

// Kubectl runs kubectl on this machine, or on a host through one login.
type Kubectl struct {
	flags []string
	host  *Target

	turn  sync.Mutex
	login *login

	stopProxy func()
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
		if _, err := exec.LookPath("kubectl"); err != nil { // This may be a node, where findKubectl finds one.
			local := Local()
			k.host = &local
		}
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

// Client returns a reader of the cluster. Call it after Connect.
func (k *Kubectl) Client() *cluster.Client {
	if k.login != nil {
		return &cluster.Client{Run: k.Run, OneAtATime: true}
	}
	return &cluster.Client{Run: k.Run, StartProxy: k.startProxy}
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
	case output.rest == statusNotFound:
		return nil, exec.ErrNotFound
	case output.rest != "0":
		return output.text, errors.New(string(bytes.TrimSpace(complaint.text)))
	}
	return output.text, nil
}

// Close ends the login or the proxy.
func (k *Kubectl) Close() {
	if k.stopProxy != nil {
		k.stopProxy()
	}
	if k.login != nil {
		k.login.close()
	}
}
