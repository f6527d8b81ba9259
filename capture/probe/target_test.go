package probe

import (
	"fmt"
	"strings"
	"testing"
)

func TestParse(t *testing.T) {
	for text, want := range map[string]string{
		"web:80":                "tcp web 80",
		"[fd00::1]:443":         "tcp fd00::1 443",
		"[fe80::1%eth0]:22":     "tcp fe80::1%eth0 22",
		"fd00::1":               "ping fd00::1 0",
		"ping://web":            "ping web 0",
		"udp://10.0.0.1:514":    "udp 10.0.0.1 514",
		"dns:web":               "dns  53 web",
		"dns://10.0.0.1/web.a":  "dns 10.0.0.1 53 web.a",
		"HTTP://web/a?b":        "http web 80",
		"curl":                  "not a target",
		"./web:80":              "not a target",
		"curl http://web":       "not a target",
		"web:0":                 "port from 1",
		"web:65536":             "port from 1",
		"udp://web":             "port from 1",
		"dns://10.0.0.1":        "needs a name",
		"https://web":           "web:443",
		"ftp://web":             "the probe takes",
		"http://-x":             "no host name",
		"fd00:0:0:0:0:0:0:1:80": "brackets",
	} {
		target, err := Parse(text)
		got := fmt.Sprint(err)
		if err == nil {
			got = fmt.Sprintf("%s %s %d %s", target.Kind, target.Host, target.Port, target.Name)
		}
		if !strings.Contains(got, want) {
			t.Errorf("%s: got %q, want %q", text, got, want)
		}
	}
}
