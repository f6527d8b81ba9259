package janitor

import (
	"os"
	"path/filepath"
	"testing"
	"time"
)

func TestOnlyAbandonedFoldersAreRemoved(t *testing.T) {
	parent := t.TempDir()
	inUse, remove, err := TempDir(parent)
	if err != nil {
		t.Fatal(err)
	}
	defer remove()
	stays := map[string]bool{inUse: true, filepath.Join(parent, "synpath-1"): true, filepath.Join(parent, tempPrefix+"1"): false}
	for dir := range stays {
		_ = os.Mkdir(dir, 0o700)
		_ = os.Chtimes(dir, time.Time{}, time.Now().Add(-time.Hour))
	}
	next, removeNext, err := TempDir(parent)
	if err != nil {
		t.Fatal(err)
	}
	removeNext()
	stays[next] = false
	for dir, want := range stays {
		if _, err := os.Stat(dir); (err == nil) != want {
			t.Errorf("%s: %v", dir, err)
		}
	}
}
