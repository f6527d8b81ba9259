package console

import (
	"math/rand/v2"
	"strings"
	"testing"
)

func TestCommandOutputIsTheSameHoweverItIsCut(t *testing.T) {
	random, letters := rand.New(rand.NewPCG(1, 1)), []rune("aé→\r\n\t\x1b\u009b")
	for range 2000 {
		text := "\n"
		for range random.IntN(12) {
			text = string(letters[random.IntN(len(letters))]) + text
		}
		var whole, cut strings.Builder
		(&Console{Out: &whole}).CommandOutput([]byte(text))
		console, at := &Console{Out: &cut}, random.IntN(len(text)+1)
		console.CommandOutput([]byte(text[:at]))
		console.CommandOutput([]byte(text[at:]))
		lostText := strings.Count(text, "→") != strings.Count(whole.String(), "→")
		if whole.String() != cut.String() || strings.ContainsAny(whole.String(), "\r\x1b\u009b") || lostText {
			t.Fatalf("whole %q, cut %q", &whole, &cut)
		}
	}
}
