package folder

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"

	"synpath/capture"
	"synpath/capture/packet"
	"synpath/capture/pcapfile"
	"synpath/internal/lab"
)

func describe(t *testing.T, evidence *capture.Evidence) string {
	t.Helper()
	frames, withState := 0, 0
	count := func(*capture.Source, *pcapfile.Frame, *packet.Packet) error { frames++; return nil }
	if err := EachFrame(evidence, count); err != nil {
		t.Fatal(err)
	}
	for _, h := range evidence.Hosts {
		if h.State != nil {
			withState++
		}
	}
	return fmt.Sprint(hostsOf(evidence), evidence.Packets, frames, withState, evidence.Cluster != nil, evidence.Notices)
}

func TestAnArchiveIsReadAsItsFolder(t *testing.T) {
	lab.RequireTools(t, "tar", "xz", "bzip2")
	saved, _ := filepath.Abs("../../testdata/pcaps/virbr0-snat")
	evidence, err := Load(t.Context(), []string{saved}, Options{})
	if err != nil {
		t.Fatal(err)
	}
	want := describe(t, evidence)
	var zipped bytes.Buffer
	w := zip.NewWriter(&zipped)
	if err := errors.Join(w.AddFS(os.DirFS(saved)), w.Close()); err != nil {
		t.Fatal(err)
	}
	inFolder(t, map[string][]byte{"a.zip": zipped.Bytes()})
	temporary := t.TempDir()
	t.Setenv("TMPDIR", temporary)
	for _, args := range [][]string{
		{"a.zip"}, {"a.tar", "-C", saved, "."}, {"a.tgz", "-hzP", saved}, {"a.tar.xz", "-hJ", saved}, {"a.tar.bz2", "-hj", saved},
	} {
		if len(args) > 1 {
			if out, err := exec.Command("tar", append([]string{"-cf"}, args...)...).CombinedOutput(); err != nil {
				t.Fatalf("%v: %s", err, out)
			}
		}
		content, _ := os.ReadFile(args[0])
		for _, path := range []string{"./" + args[0], Stdin} {
			evidence, err := Load(t.Context(), []string{path}, Options{Stdin: bytes.NewReader(content)})
			if err != nil {
				t.Fatalf("%s as %s: %v", args[0], path, err)
			}
			if got := describe(t, evidence); got != want {
				t.Errorf("%s as %s gives\n%s, want\n%s", args[0], path, got, want)
			}
		}
	}
	if left, _ := os.ReadDir(temporary); len(left) > 0 {
		t.Errorf("left behind: %v", left)
	}
}

func tarOf(t testing.TB, files fstest.MapFS) []byte {
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	if err := errors.Join(w.AddFS(files), w.Close()); err != nil {
		t.Fatal(err)
	}
	return archive.Bytes()
}

func TestAnArchiveForEachHost(t *testing.T) {
	one := tarOf(t, fstest.MapFS{"any.pcap": {Data: recorded(t, "virbr0-snat/master/any.pcap")}})
	inFolder(t, map[string][]byte{"a.tar": one, "b.tar": one})
	evidence, err := Load(t.Context(), []string{"a.tar", "b.tar"}, Options{})
	if err != nil || fmt.Sprint(hostsOf(evidence)) != `[a["any"] b["any"]]` {
		t.Fatal(evidence, err)
	}
}

func TestAnArchiveStaysWithinItsLimitsAndItself(t *testing.T) {
	good := recorded(t, "virbr0-snat/master/any.pcap")
	outside, _ := filepath.Abs("../../testdata/pcaps/virbr0-snat/node-2/any.pcap")
	var escaping, huge bytes.Buffer
	w := tar.NewWriter(&escaping)
	_ = w.WriteHeader(&tar.Header{Name: "link.pcap", Typeflag: tar.TypeSymlink, Linkname: outside})
	_ = w.WriteHeader(&tar.Header{Name: "../up.pcap", Size: int64(len(good))})
	_, _ = w.Write(good)
	_ = tar.NewWriter(&huge).WriteHeader(&tar.Header{Name: "a.pcap", Size: maxUnpacked + 1})
	inFolder(t, map[string][]byte{"in/a.tar": escaping.Bytes(), "huge.tar": huge.Bytes(), "cut.tar": escaping.Bytes()[:1100]})

	evidence, err := Load(t.Context(), []string{"in/a.tar"}, Options{})
	if err != nil || fmt.Sprint(hostsOf(evidence)) != `[up["any"]]` {
		t.Fatal(evidence, err)
	}
	if written, _ := filepath.Glob("*.pcap"); len(written) > 0 {
		t.Errorf("unpacked %s", written)
	}
	for path, want := range map[string]string{"huge.tar": errLargeArchive.Error(), "cut.tar": "cut off inside"} {
		if _, err := Load(t.Context(), []string{path}, Options{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", path, err, want)
		}
	}
}

func FuzzLoad(f *testing.F) {
	files := fstest.MapFS{
		"s/a/any.pcap": {Data: recorded(f, "virbr0-snat/master/any.pcap")[:300]}, "s/a/sysctl.txt": {Data: []byte("a = 1\n")},
		"s/synpath.json": {Data: []byte(`{"format": 1}`)},
	}
	var zipped bytes.Buffer
	w := zip.NewWriter(&zipped)
	if err := errors.Join(w.AddFS(files), w.Close()); err != nil {
		f.Fatal(err)
	}
	f.Add(zipped.Bytes())
	f.Add(tarOf(f, files))
	f.Add(files["s/a/any.pcap"].Data)
	f.Fuzz(func(t *testing.T, input []byte) {
		if evidence, err := Load(t.Context(), []string{Stdin}, Options{Stdin: bytes.NewReader(input)}); err == nil &&
			len(evidence.Hosts) == 0 && evidence.Run == nil && evidence.Cluster == nil {
			t.Error("neither evidence nor an error")
		}
	})
}
