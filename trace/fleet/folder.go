package fleet

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"synpath/capture"
)

// What a capture holds is private to the user.
const (
	dirMode  = 0o700
	fileMode = 0o600
)

// createFolder makes a folder, or takes an empty one. It creates the run's file at once, so that a second synpath
// cannot take the same folder.
func createFolder(dir string) (made bool, err error) {
	if err := os.MkdirAll(filepath.Dir(filepath.Clean(dir)), dirMode); err != nil {
		return false, err
	}
	made = os.Mkdir(dir, dirMode) == nil
	entries, err := os.ReadDir(dir)
	if errors.Is(err, os.ErrNotExist) {
		err = os.Mkdir(dir, dirMode) // only to learn why it cannot be made
	}
	if err != nil {
		return made, fmt.Errorf("cannot save the capture: %w", err)
	}
	if len(entries) == 0 {
		var file *os.File
		if file, err = os.OpenFile(filepath.Join(dir, capture.RunFile), os.O_CREATE|os.O_EXCL, fileMode); err == nil {
			return made, errors.Join(file.Close(), os.Chmod(dir, dirMode))
		}
	}
	if err == nil || errors.Is(err, os.ErrExist) {
		return made, fmt.Errorf("%s is not empty, and synpath never overwrites a capture: name a new folder", dir)
	}
	return made, fmt.Errorf("cannot save the capture: %w", err)
}

// ReplaceFile leaves the old content in place unless all of the new was written.
func ReplaceFile(path string, content []byte) error {
	draft := filepath.Join(filepath.Dir(path), "."+filepath.Base(path))
	if err := os.WriteFile(draft, content, fileMode); err != nil {
		_ = os.Remove(draft) // it may not have been made
		return err
	}
	return os.Rename(draft, path)
}

func saveRun(dir string, run *capture.Run) error {
	content, err := json.MarshalIndent(run, "", "  ")
	if err != nil {
		return err
	}
	return ReplaceFile(filepath.Join(dir, capture.RunFile), append(content, '\n'))
}
