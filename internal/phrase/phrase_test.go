package phrase

import (
	"net/netip"
	"os/exec"
	"testing"
)

func TestRenderReplacesValuesAndKeepsWords(t *testing.T) {
	text := F("%s drops %d%% of %s.", "db", 50,
		Join(" and ", F("SYNs from %s", netip.MustParseAddr("10.0.0.1")), Text{}, F("pings")))
	if got, want := text.String(), "db drops 50% of SYNs from 10.0.0.1 and pings."; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	got := text.Render(func(value any) any {
		switch value.(type) {
		case string:
			return "NAME"
		case netip.Addr:
			return "ADDRESS"
		}
		return value
	})
	if want := "NAME drops 50% of SYNs from ADDRESS and pings."; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestCommandKeepsEachValueOneWord(t *testing.T) {
	type link string
	got := Command("%s link set %s mtu %d; echo %s", F("ip -6"), link("a b"), 1400, "$(x)").String()
	if want := "ip -6 link set 'a b' mtu 1400; echo '$(x)'"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestSentenceGivesACapitalOnlyToOwnWords(t *testing.T) {
	for want, first := range map[string]any{"Ping fails.": Word("ping"), "The reply fails.": F("%s", F("the reply")),
		"db fails.": Value("db")} {
		if got := Sentence("%s fails.", first).String(); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestAShellReadsEachValueBack(t *testing.T) {
	for _, value := range []string{"eth0", "", "a b", "it's", "$(echo x)", "`echo x`", "a;b", "*", "~", "#", `a\`, "é"} {
		out, err := exec.Command("sh", "-c", Command("printf '[%%s]' %s", value).String()).Output()
		if err != nil || string(out) != "["+value+"]" {
			t.Errorf("%q came out as %q, %v", value, out, err)
		}
	}
	if got := Command("ip link set %s", "a\nb\x1b").String(); got != "ip link set 'a?b?'" {
		t.Errorf("control codes: got %q", got)
	}
}
