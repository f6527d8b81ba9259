package launch

import (
	"cmp"
	"os"
	"slices"
	"strings"

	"synpath/capture/container"
)

// noteExec looks at each program that the command starts. If that will have a daemon start another one in a container, the
// container's namespace is captured from now on.
func (w *tracer) noteExec(pid int) {
	cmdline, _ := os.ReadFile(procPath(pid, "cmdline")) // It may have been killed meanwhile.
	e := ParseExec(strings.Split(string(cmdline), "\x00"))
	if e == nil || e.IsKubectl() {
		return
	}
	var pids []int
	daemon := cmp.Or(e.Options["H"], e.Options["host"], "unix:")
	switch isLocal := strings.HasPrefix(daemon, "unix:"); {
	case !isLocal || e.Target == "":
	case e.Compose:
		pids = container.OfService(w.ctx, e.Target)
	default:
		main, err := container.Find(w.ctx, e.Target)
		if err != nil {
			return // The tool will say so itself.
		}
		pids = []int{main}
	}
	if len(pids) == 0 {
		w.delegated = append(w.delegated, "")
	}
	for _, main := range pids {
		if id := w.namespaceOf(main); !slices.Contains(w.delegated, id) {
			w.delegated = append(w.delegated, id)
		}
	}
}
