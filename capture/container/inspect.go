//go:build linux

package container

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"net/netip"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"time"

	"synpath/capture/host"
)

// runtimeTimeout bounds the wait for a runtime that hangs. A container then has only its id as a name.
const runtimeTimeout = 3 * time.Second

// inspector is a runtime that answers in the form of `docker inspect`.
type inspector interface {
	container(ctx context.Context, name string) (*containerJSON, error)
	network(ctx context.Context, name string) (*networkJSON, error)
}

// containerJSON has only the fields that are kept, so that the others are never even decoded.
type containerJSON struct {
	Name            string
	State           struct{ Pid int }
	HostConfig      struct{ NetworkMode string }
	NetworkSettings struct {
		Ports    map[string][]struct{ HostIP, HostPort string }
		Networks map[string]struct {
			IPAddress, GlobalIPv6Address string
			Aliases                      []string
		}
	}
}

type networkJSON struct {
	Driver   string
	Internal bool
}

// addDetails adds a container's name, networks and published ports. If the runtime gives no answer, it adds nothing.
func addDetails(ctx context.Context, runtime inspector, id string, info *host.NamespaceInfo) {
	c, err := runtime.container(ctx, id)
	if err != nil {
		return
	}
	if owner, shares := strings.CutPrefix(c.HostConfig.NetworkMode, "container:"); shares {
		if c, err = runtime.container(ctx, owner); err != nil {
			return
		}
	}
	info.Name, info.Ports = strings.TrimPrefix(c.Name, "/"), c.publishedPorts()
	for _, name := range slices.Sorted(maps.Keys(c.NetworkSettings.Networks)) {
		settings := c.NetworkSettings.Networks[name]
		network := host.ContainerNetwork{Name: name, Aliases: settings.Aliases}
		for _, text := range []string{settings.IPAddress, settings.GlobalIPv6Address} {
			if addr, err := netip.ParseAddr(text); err == nil {
				network.Addrs = append(network.Addrs, addr)
			}
		}
		if details, err := runtime.network(ctx, name); err == nil {
			network.Driver, network.Internal = details.Driver, details.Internal
		}
		info.Networks = append(info.Networks, network)
	}
}

func (c *containerJSON) publishedPorts() (ports []host.PublishedPort) {
	for _, key := range slices.Sorted(maps.Keys(c.NetworkSettings.Ports)) {
		portText, proto, _ := strings.Cut(key, "/")
		port, _ := strconv.ParseUint(portText, 10, 16)
		for _, binding := range c.NetworkSettings.Ports[key] {
			addr, addrErr := netip.ParseAddr(cmp.Or(binding.HostIP, "0.0.0.0"))
			hostPort, portErr := strconv.ParseUint(binding.HostPort, 10, 16)
			if addrErr == nil && portErr == nil {
				published := netip.AddrPortFrom(addr, uint16(hostPort))
				ports = append(ports, host.PublishedPort{Proto: proto, Host: published, Port: uint16(port)})
			}
		}
	}
	return ports
}

// podman has no daemon, so its own program is asked.
type podman struct{}

func (podman) container(ctx context.Context, name string) (*containerJSON, error) {
	return podmanInspect[containerJSON](ctx, "container", name)
}

func (podman) network(ctx context.Context, name string) (*networkJSON, error) {
	return podmanInspect[networkJSON](ctx, "network", name)
}

func podmanInspect[T any](ctx context.Context, kind, name string) (*T, error) {
	ctx, cancel := context.WithTimeout(ctx, runtimeTimeout)
	defer cancel()
	output, err := exec.CommandContext(ctx, "podman", kind, "inspect", "--", name).Output()
	if err != nil {
		return nil, err
	}
	var found []T
	if err := json.Unmarshal(output, &found); err != nil || len(found) != 1 {
		return nil, errors.New("podman gave an answer of another shape")
	}
	return &found[0], nil
}
