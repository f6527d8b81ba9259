package fleet

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"synpath/capture"
)

// keptDir holds an earlier round inside the folder. An analysis skips a name that starts with a dot.
const keptDir = ".earlier"

// NextRound empties the folder after Finish, and gets all hosts ready to capture again on the logins that they have. It logs
// in to those that were added since.
func (f *Fleet) NextRound() error {
	var old sync.WaitGroup
	for _, h := range f.added {
		if h.conn == nil || !slices.Contains(f.Hosts, h) && h != f.Client {
			continue
		}
		h.reset()
		if h.Failure() == nil {
			old.Go(func() { h.prepare(f.Running, f.Plan) })
		}
	}
	f.bytesLeft.Store(f.MaxSize)
	err := f.Connect()
	old.Wait()
	return cmp.Or(err, f.DropDuplicates())
}

// reset forgets what the host has sent.
func (h *Host) reset() {
	h.store.reset()
	h.mu.Lock()
	defer h.mu.Unlock()
	h.record, h.stopping, h.stopped = capture.RunHost{Failure: h.record.Failure}, false, false
	h.notices = slices.DeleteFunc(h.notices, func(text string) bool { return text != Clip(h.conn.Notice) })
}

// KeepRound sets the finished round aside, in place of any that was kept before. Call NextRound after it.
func (f *Fleet) KeepRound() error {
	f.kept = f.Summary()
	dir := filepath.Join(f.Dir, keptDir)
	return cmp.Or(os.RemoveAll(dir), os.Mkdir(dir, dirMode), moveHosts(f.kept, f.Dir, dir))
}

// HasKeptRound reports whether KeepRound was called.
func (f *Fleet) HasKeptRound() bool { return f.kept != nil }

// RestoreRound puts the round that was kept in place of the last one, with a further notice. Call it after SaveLast.
func (f *Fleet) RestoreRound(notice string) error {
	for _, h := range f.Hosts {
		h.store.discard()
	}
	f.kept.Notices = append(f.kept.Notices, capture.Notice{Text: notice})
	f.kept.HideSecrets()
	return cmp.Or(moveHosts(f.kept, filepath.Join(f.Dir, keptDir), f.Dir), saveRun(f.Dir, f.kept))
}

// DropKeptRound deletes the round that was kept, if there is one.
func (f *Fleet) DropKeptRound() { _ = os.RemoveAll(filepath.Join(f.Dir, keptDir)) } // at worst, it takes some space

func moveHosts(run *capture.Run, from, to string) error {
	for _, h := range run.Hosts {
		err := os.Rename(filepath.Join(from, h.Name), filepath.Join(to, h.Name))
		if err != nil && !errors.Is(err, os.ErrNotExist) {
			return err
		}
	}
	return nil
}
