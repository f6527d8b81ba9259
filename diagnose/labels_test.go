package diagnose

import (
	"archive/zip"
	"io/fs"
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestEachRecordingHasALabel(t *testing.T) {
	archive, err := zip.OpenReader("testdata/recordings.zip")
	if err != nil {
		t.Fatal(err)
	}
	defer archive.Close()
	recorded, err := fs.Glob(archive, "*")
	if err != nil {
		t.Fatal(err)
	}
	labels, err := os.ReadFile("testdata/recordings.tsv")
	if err != nil {
		t.Fatal(err)
	}
	var labelled []string
	for line := range strings.Lines(string(labels)) {
		if name, fault, _ := strings.Cut(line, "\t"); strings.TrimSpace(fault) != "" {
			labelled = append(labelled, name)
		}
	}
	if diff := cmp.Diff(recorded, labelled); diff != "" {
		t.Errorf("recordings.zip (-) and recordings.tsv (+) differ:\n%s", diff)
	}
}
