package folder

import (
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"strings"
	"testing"
)

type endless byte

func (e endless) Read(b []byte) (int, error) {
	return copy(b, bytes.Repeat([]byte{byte(e)}, len(b))), nil
}

func TestEndlessInputThatIsNoCaptureIsRefused(t *testing.T) {
	header := recorded(t, "virbr0-snat/master/any.pcap")[:24]
	for want, input := range map[string]io.Reader{
		"zero bytes in a row":  endless(0),
		"not a capture":        rand.NewChaCha8([32]byte{1}),
		"damaged near byte 24": io.MultiReader(bytes.NewReader(header), endless(0)),
	} {
		if _, err := Load(t.Context(), []string{Stdin}, Options{Stdin: input}); err == nil ||
			!strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestZerosAfterTheLastPacketCostNothing(t *testing.T) {
	good := recorded(t, "virbr0-snat/master/any.pcap")
	clean, err := Load(t.Context(), []string{Stdin}, Options{Stdin: bytes.NewReader(good)})
	if err != nil {
		t.Fatal(err)
	}
	padded, err := Load(t.Context(), []string{Stdin}, Options{Stdin: io.MultiReader(bytes.NewReader(good), endless(0))})
	if err != nil || padded.Packets != clean.Packets || len(padded.Notices) != 1 {
		t.Errorf("got %+v, %v; want %d packets and a notice", padded, err, clean.Packets)
	}
}

func TestStateIsLimited(t *testing.T) {
	files := map[string][]byte{
		"long/any.pcap":      recorded(t, "virbr0-snat/master/any.pcap"),
		"long/conntrack.txt": bytes.Repeat([]byte("a "), maxStateLine), "long/ip-route.json": nil,
		"long/ip-addr.json": bytes.Repeat([]byte("{},"), maxStateEntries+1),
	}
	const hosts = maxStateTotal/maxStateFile + 1
	for i := range hosts {
		files[fmt.Sprintf("many/%d/sysctl.txt", i)] = nil
	}
	inFolder(t, files)
	grow := func(path string, size int64) {
		if err := os.Truncate(path, size); err != nil {
			t.Fatal(err)
		}
	}
	grow("long/ip-route.json", maxStateFile+1)
	for i := range hosts {
		grow(fmt.Sprintf("many/%d/sysctl.txt", i), maxStateFile)
	}

	evidence, err := Load(t.Context(), []string{"long"}, Options{})
	if err != nil {
		t.Fatal(err)
	}
	for _, want := range []error{errLongStateLine, errLargeStateFile, errManyEntries} {
		if !strings.Contains(fmt.Sprint(evidence.Notices), want.Error()) {
			t.Errorf("notices %v lack %q", evidence.Notices, want)
		}
	}
	if _, err := Load(t.Context(), []string{"many"}, Options{}); err == nil || !strings.Contains(err.Error(), "the limit is") {
		t.Errorf("too much state gave %v", err)
	}
}
