package remote

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"time"
)

// sshOverrides undo the settings of ssh_config(5) that would break a login or give it side effects.
var sshOverrides = []string{
	"ControlMaster=no",        // a master ends with its own login, and cuts the others; one that runs already is still used
	"ClearAllForwardings=yes", // the ports may be in use, by the user's own ssh or by another host's login
	"ForwardX11=no",
	"Tunnel=no",
	"PermitLocalCommand=no",
	"LogLevel=ERROR", // QUIET would hide why a login failed, and DEBUG would mix with a command's output
	"ServerAliveInterval=5",
}

// newerSSHOverrides are more of the same. An ssh that is too old for one refuses it, and cannot have it in its config.
var newerSSHOverrides = sync.OnceValue(func() []string {
	overrides := []string{"RemoteCommand=none"} // OpenSSH 7.6
	since87 := []string{"SessionType=default", "StdinNull=no", "ForkAfterAuthentication=no"}
	for _, options := range [][]string{append(since87, overrides...), overrides} {
		if exec.Command("ssh", append(asOptions(options), "-F", "/dev/null", "-G", "host")...).Run() == nil {
			return options
		}
	}
	return nil
})

func asOptions(settings []string) (args []string) {
	for _, setting := range settings {
		args = append(args, "-o", setting)
	}
	return args
}

// sshCommand returns the command line that gives a shell on a host, with no terminal there.
func (d *Dialer) sshCommand(address string) []string {
	argv := append([]string{"ssh", "-T"}, asOptions(slices.Concat(sshOverrides, newerSSHOverrides()))...)
	if !canAsk() { // ConnectTimeout would also count the time that the user takes over a jump host's question
		argv = append(argv, "-o", "BatchMode=yes", "-o", fmt.Sprintf("ConnectTimeout=%d", max(d.timeout()/time.Second, 1)))
	}
	return append(argv, "--", address, "sh")
}

// sshRoute asks ssh where its configuration leads, and whether it goes there without a jump host.
func sshRoute(ctx context.Context, address string) (hostName string, direct bool) {
	output, err := exec.CommandContext(ctx, "ssh", "-G", "--", address).Output()
	config := "\n" + string(output)
	_, hostName, _ = strings.Cut(config, "\nhostname ")
	hostName, _, _ = strings.Cut(hostName, "\n")
	return hostName, err == nil && !strings.Contains(config, "\nproxyjump ") && !strings.Contains(config, "\nproxycommand ")
}

// NodeTarget reaches a cluster's node by its name if ssh's configuration or DNS knows that, and else by its address.
// With --via-pods it reaches the node through a pod.
func (d *Dialer) NodeTarget(ctx context.Context, name string, addrs []netip.Addr) (Target, error) {
	target, err := ParseTarget(name)
	if err != nil || target.Address != name || target.Name != name {
		return target, fmt.Errorf("the cluster has a node named %q, which is no host name", name)
	}
	if target.InPod = d.Pods != nil; target.InPod || d.Via != "" || len(addrs) == 0 {
		return target, nil
	}
	if hostName, direct := sshRoute(ctx, name); hostName != name || !direct {
		return target, nil
	}
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	if _, err := net.DefaultResolver.LookupHost(ctx, name); err != nil {
		target.Address = addrs[0].String()
	}
	return target, nil
}
