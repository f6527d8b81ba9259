package trace

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"synpath/capture"
)

// What a capture holds is private to the user.
const (
	dirMode  = 0o700
	fileMode = 0o600
)

// claimFolder makes a folder, or takes an empty one. Writing the run's file claims it against a second synpath.
func claimFolder(dir string) (made bool, err error) {
	if err := os.MkdirAll(filepath.Dir(filepath.Clean(dir)), dirMode); err != nil {
		return false, err
	}
	made = os.Mkdir(dir, dirMode) == nil
	entries, err := os.ReadDir(dir)
	if errors.Is(err, os.ErrNotExist) {
		err = os.Mkdir(dir, dirMode) // for the reason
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

// AsInput returns a path that an analysis cannot take for HOST=PATH, or for standard input.
func AsInput(dir string) string {
	if filepath.IsAbs(dir) {
		return dir
	}
	return "./" + dir
}

// replaceFile leaves the old content in place unless all of the new was written.
func replaceFile(path string, write func(io.Writer) error) error {
	draft := filepath.Join(filepath.Dir(path), "."+filepath.Base(path))
	file, err := os.OpenFile(draft, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, fileMode)
	if err != nil {
		return err
	}
	if err := errors.Join(write(file), file.Close()); err != nil {
		return errors.Join(err, os.Remove(draft))
	}
	return os.Rename(draft, path)
}

func replaceContent(path string, content []byte) error {
	return replaceFile(path, func(out io.Writer) error {
		_, err := out.Write(content)
		return err
	})
}

func saveRun(dir string, run *capture.Run) error {
	content, err := json.MarshalIndent(run, "", "  ")
	if err != nil {
		return err
	}
	return replaceContent(filepath.Join(dir, capture.RunFile), append(content, '\n'))
}
