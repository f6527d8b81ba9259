package trace

import (
	"fmt"
	"strings"
	"testing"
)

func TestTargetsOnACommandLine(t *testing.T) {
	for line, want := range map[string]string{
		"docker exec app nc -w 3 172.19.0.2 80":         "[172.19.0.2:80]",
		"curl -m 2 https://10.0.0.1/a [fd00::1]:8080/b": "[10.0.0.1:443 [fd00::1]:8080]",
		"ping -c 1 fd00::2":                             "[[fd00::2]:0]",
		"curl http://db:80 %zz":                         "[]",
	} {
		if got := fmt.Sprint(targetsIn(strings.Fields(line))); got != want {
			t.Errorf("%s: got %s", line, got)
		}
	}
}
