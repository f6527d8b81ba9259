package phrase

import (
	"os/exec"
	"testing"
)

func TestOneWordSurvivesASecondShell(t *testing.T) {
	const value = `it's $HOME; "100%"`
	inner := Command("printf %%s %s && %s", value, F("echo ' and %s'", Word("more")))
	got, err := exec.Command("sh", "-c", F("sh -c %s", OneWord(inner)).String()).Output()
	if err != nil || string(got) != value+" and more\n" {
		t.Errorf("got %q, %v", got, err)
	}
}
