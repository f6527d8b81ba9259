package folder

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"synpath/internal/lab"
)

func TestAFileThatMergecapMadeOfSeveralHostsIsNamed(t *testing.T) {
	lab.RequireTools(t, "mergecap")
	packets := recorded(t, "virbr0-snat/master/any.pcap")
	inFolder(t, map[string][]byte{"a.pcap": packets, "b.pcap": packets})
	if out, err := exec.Command("mergecap", "-w", "all.pcap", "a.pcap", "b.pcap").CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	for argument, want := range map[string]bool{"all.pcap": true, "a=all.pcap": false, "a.pcap": false} {
		evidence, err := Load(t.Context(), []string{argument}, Options{})
		if err != nil || strings.Contains(fmt.Sprint(evidence.Notices), "mergecap made") != want {
			t.Errorf("%s: %v, %v", argument, evidence, err)
		}
	}
}
