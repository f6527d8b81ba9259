//go:build linux

package snapshot

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"time"

	"golang.zx2c4.com/wireguard/wgctrl"
	"golang.zx2c4.com/wireguard/wgctrl/wgtypes"

	"synpath/capture/host"
)

// wireGuardTimeout bounds the wait for a user-space WireGuard program, which may be frozen.
const wireGuardTimeout = 3 * time.Second

func saveWireGuard(ctx context.Context, c *collection) {
	links, err := c.links()
	if err != nil {
		return // saveNetwork reports it
	}
	var text []byte
	for _, l := range links {
		if name := l.Attrs().Name; l.Type() == "wireguard" || l.Type() == "tuntap" && hasControlSocket(name) {
			device, err := showWireGuard(ctx, name, l.Type() == "wireguard")
			if err != nil {
				c.notice("the WireGuard settings of %s were not saved: %v", name, err)
			}
			text = append(text, device...)
		}
	}
	if text != nil {
		c.save(host.WireGuardFile, text, nil)
	}
}

// hasControlSocket reports whether a user-space WireGuard program runs the link.
func hasControlSocket(iface string) bool {
	info, err := os.Stat("/var/run/wireguard/" + iface + ".sock")
	return err == nil && info.Mode()&fs.ModeSocket != 0
}

// showWireGuard returns what `wg show IFACE` would print, less the lines of the private and preshared keys.
func showWireGuard(ctx context.Context, iface string, inKernel bool) ([]byte, error) {
	if !inKernel {
		var cancel func()
		ctx, cancel = context.WithTimeout(ctx, wireGuardTimeout)
		defer cancel()
	}
	if !inKernel && !hasModule("wireguard") { // wgctrl would make the kernel load it.
		text, err := runTool(ctx, "wg", "show", iface)
		return withoutSecretKeys(text), err
	}
	client, err := wgctrl.New()
	if err != nil {
		return nil, err
	}
	defer client.Close()
	var device *wgtypes.Device
	done := make(chan error, 1)
	go func() {
		var err error
		device, err = client.Device(iface)
		done <- err
	}()
	select {
	case <-ctx.Done():
		return nil, errors.New("its program does not answer")
	case err := <-done:
		if err != nil {
			return nil, err
		}
		return formatWireGuard(device), nil
	}
}

// withoutSecretKeys is needed because wg prints the keys if WG_HIDE_KEYS is "never".
func withoutSecretKeys(text []byte) (kept []byte) {
	for line := range bytes.Lines(text) {
		if !bytes.Contains(line, []byte("private key")) && !bytes.Contains(line, []byte("preshared key")) {
			kept = append(kept, line...)
		}
	}
	return kept
}

func formatWireGuard(device *wgtypes.Device) []byte {
	text := fmt.Appendf(nil, "interface: %s\n", device.Name)
	if device.PrivateKey != (wgtypes.Key{}) {
		text = fmt.Appendf(text, "  public key: %s\n", device.PublicKey)
	}
	text = fmt.Appendf(text, "  listening port: %d\n  fwmark: %#x\n\n", device.ListenPort, uint32(device.FirewallMark))
	for _, peer := range device.Peers {
		text = fmt.Appendf(text, "peer: %s\n", peer.PublicKey)
		if peer.Endpoint != nil {
			text = fmt.Appendf(text, "  endpoint: %s\n", peer.Endpoint)
		}
		var allowed []string
		for _, prefix := range peer.AllowedIPs {
			allowed = append(allowed, prefix.String())
		}
		if allowed != nil {
			text = fmt.Appendf(text, "  allowed ips: %s\n", strings.Join(allowed, ", "))
		}
		if peer.LastHandshakeTime.Unix() > 0 {
			text = fmt.Appendf(text, "  latest handshake: %.0f seconds ago\n", time.Since(peer.LastHandshakeTime).Seconds())
		}
		text = fmt.Appendf(text, "  transfer: %d B received, %d B sent\n\n", peer.ReceiveBytes, peer.TransmitBytes)
	}
	return text
}
