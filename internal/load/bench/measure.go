package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"synpath/internal/load"
)

// A cost is what one run took.
type cost struct {
	wall      time.Duration
	megabytes float64
}

func (c cost) String() string {
	if c.wall == 0 {
		return "-"
	}
	// Linux counts this program's own memory in the peak of any child, which hides a smaller one.
	bound := ""
	if floor, err := measure(exec.Command("true"), 0); err == nil && c.megabytes <= floor.megabytes {
		bound = "at most "
	}
	return fmt.Sprintf("%.0f ms, %s%.0f MB", c.wall.Seconds()*1000, bound, c.megabytes)
}

func peak(usage *syscall.Rusage) (megabytes float64) {
	if runtime.GOOS == "darwin" { // bytes, where Linux gives kilobytes
		return float64(usage.Maxrss) / (1 << 20)
	}
	return float64(usage.Maxrss) / (1 << 10)
}

// summarise gives the median time and the highest peak.
func summarise(runs []cost) (c cost) {
	slices.SortFunc(runs, func(a, b cost) int { return cmp.Compare(a.wall, b.wall) })
	for _, run := range runs {
		c = cost{runs[len(runs)/2].wall, max(c.megabytes, run.megabytes)}
	}
	return c
}

// measure runs cmd, which must end with one of the statuses.
func measure(cmd *exec.Cmd, statuses ...int) (cost, error) {
	var complaints bytes.Buffer
	cmd.Stderr = &complaints
	start := time.Now()
	err := cmd.Run()
	wall := time.Since(start)
	if !slices.Contains(statuses, cmd.ProcessState.ExitCode()) {
		return cost{}, fmt.Errorf("%s: %w: %s", cmd.Args[0], err, bytes.TrimSpace(complaints.Bytes()))
	}
	return cost{wall, peak(cmd.ProcessState.SysUsage().(*syscall.Rusage))}, nil
}

func analyze(binary, output, dir string, report io.Writer) (cost, error) {
	cmd := exec.Command(binary, "analyze", "-o", cmp.Or(output, "text"), dir)
	cmd.Stdout = report
	return measure(cmd, 0, 1, 3)
}

// runPeer runs a script on each file, on every core. The peak is that of one process. A peer that is not installed
// costs nothing.
func runPeer(script string, files []string) (cost, error) {
	program, _, _ := strings.Cut(script, " ")
	if path, _ := exec.LookPath(program); path == "" {
		return cost{}, nil
	}
	runs := make([]cost, len(files))
	var group errgroup.Group
	group.SetLimit(runtime.NumCPU())
	start := time.Now()
	for i, file := range files {
		group.Go(func() (err error) {
			runs[i], err = measure(exec.Command("sh", "-c", script, program, file), 0)
			return err
		})
	}
	err := group.Wait()
	return cost{time.Since(start), summarise(runs).megabytes}, err
}

// totalsFound returns the totals in synpath's JSON report.
func totalsFound(binary, dir string) (load.Totals, error) {
	report, sink := io.Pipe()
	var group errgroup.Group
	group.Go(func() error {
		_, err := analyze(binary, "json", dir, sink)
		return errors.Join(err, sink.Close())
	})
	totals, err := readSummary(json.NewDecoder(report))
	_, _ = io.Copy(io.Discard, report)
	return totals, cmp.Or(group.Wait(), err)
}

// readSummary stops at the summary: to hold a large report would raise every later peak.
func readSummary(report *json.Decoder) (load.Totals, error) {
	for {
		token, err := report.Token()
		if err != nil {
			return load.Totals{}, fmt.Errorf("find the report's summary: %w", err)
		}
		if token == "summary" {
			var summary struct {
				load.Totals
				Outcomes map[string]int
			}
			err := report.Decode(&summary)
			summary.Failed = summary.Flows - summary.Outcomes["ok"]
			return summary.Totals, err
		}
	}
}
