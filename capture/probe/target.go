// Package probe is synpath's own client, for hosts and pods that have no curl. It makes one connection, look-up or ping.
// It reports its own sockets, so it needs no ptrace.
package probe

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"regexp"
	"strconv"
	"strings"
)

// Kind is what a probe sends. Each is also the scheme that asks for it.
type Kind string

// The kinds of probe.
const (
	TCP  Kind = "tcp"
	UDP  Kind = "udp"
	DNS  Kind = "dns"
	Ping Kind = "ping"
	HTTP Kind = "http"
)

// Target is what to probe.
type Target struct {
	Kind Kind
	// Host is a name or an address. For DNS it is the server, or "" for the client's own resolver.
	Host string
	Port uint16
	// Name is what a DNS probe looks up.
	Name string
	// URL is set for HTTP.
	URL *url.URL
}

// ErrNotTarget means that a word does not look like a target, so it is a program's name.
var ErrNotTarget = errors.New("not a target")

// Forms lists what Parse takes.
const Forms = "HOST:PORT, http://HOST/PATH, udp://HOST:PORT, dns://SERVER/NAME, dns:NAME or ping://HOST"

var (
	hostName   = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_.-]*$`)
	endsInPort = regexp.MustCompile(`^[^/ ]+:\d+$`)
)

// Parse reads one of the Forms. An IP address alone is a ping.
func Parse(text string) (*Target, error) {
	switch _, notAddr := netip.ParseAddr(text); {
	case notAddr == nil:
		return &Target{Kind: Ping, Host: text}, nil
	case endsInPort.MatchString(text):
		text = "tcp://" + strings.Replace(text, "%", "%25", 1)
	case strings.HasPrefix(text, "dns:") && !strings.HasPrefix(text, "dns://"):
		text = "dns:///" + text[len("dns:"):]
	case !strings.Contains(text, "://") || strings.Contains(text, " "):
		return nil, ErrNotTarget
	}
	parsed, err := url.Parse(text)
	if err != nil {
		return nil, fmt.Errorf("the target is not valid: %w", errors.Unwrap(err))
	}
	if strings.Count(parsed.Host, ":") > 1 && parsed.Host[0] != '[' {
		return nil, errors.New("an IPv6 address goes in brackets, as in [fd00::1]:80")
	}
	t := &Target{Kind: Kind(parsed.Scheme), Host: parsed.Hostname()}
	port := parsed.Port()
	switch t.Kind {
	case TCP, UDP:
	case HTTP:
		port, t.URL = cmp.Or(port, "80"), parsed
	case DNS:
		if port, t.Name = cmp.Or(port, "53"), strings.TrimPrefix(parsed.Path, "/"); !hostName.MatchString(t.Name) {
			return nil, errors.New("a look-up needs a name, as in dns:web.example or dns://10.96.0.10/web.example")
		}
	case Ping, "icmp":
		t.Kind = Ping
		return t, t.checkHost()
	case "https":
		return nil, fmt.Errorf("the probe has no TLS: trace %s for the connection alone, or put curl in front of the URL",
			net.JoinHostPort(t.Host, cmp.Or(port, "443")))
	default:
		return nil, errors.New("the probe takes " + Forms)
	}
	number, err := strconv.ParseUint(port, 10, 16)
	if t.Port = uint16(number); err != nil || number == 0 {
		return nil, errors.New("the target needs a port from 1 to 65535")
	}
	return t, t.checkHost()
}

func (t *Target) checkHost() error {
	if _, notAddr := netip.ParseAddr(t.Host); notAddr == nil || hostName.MatchString(t.Host) || t.Kind == DNS && t.Host == "" {
		return nil
	}
	return fmt.Errorf("%q is no host name or address", t.Host)
}

// ForSocket returns the target that repeats a socket's attempt. The protocol is "tcp", "udp" or "icmp".
func ForSocket(proto string, remote netip.AddrPort) string {
	switch proto {
	case "icmp":
		return remote.Addr().String()
	case "udp":
		return "udp://" + remote.String()
	}
	return remote.String()
}

// StandIn returns a command that does about the same, for a host where the agent cannot run.
func (t *Target) StandIn() []string {
	port := strconv.Itoa(int(t.Port))
	switch {
	case t.Kind == HTTP:
		return []string{"curl", "-gsS", "--noproxy", "*", "-m", "30", "-o", "/dev/null", t.URL.String()}
	case t.Kind == Ping:
		return []string{"ping", "-c", "1", "-w", "4", t.Host}
	case t.Kind == DNS && t.Host == "":
		return []string{"getent", "ahosts", t.Name}
	case t.Kind == DNS:
		return []string{"nslookup", "-port=" + port, t.Name, t.Host}
	case t.Kind == UDP:
		return []string{"bash", "-c", `echo >"/dev/udp/$0/$1"`, t.Host, port}
	}
	return []string{"bash", "-c", `exec 3<>"/dev/tcp/$0/$1"`, t.Host, port}
}
