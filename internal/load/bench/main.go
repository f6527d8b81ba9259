// Command bench checks the totals of `synpath analyze` on generated captures, then times it beside tcpdump and tshark.
//
//	bench [flags] [LOAD...]
//
// It prints a Markdown table, and ends with status 1 if a total is wrong or a run fails.
package main

import (
	"cmp"
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"synpath/internal/load"
)

var (
	binary  = flag.String("synpath", "bin/synpath", "the program to time")
	scale   = flag.Float64("scale", 1, "multiply each load's connections by this")
	seed    = flag.Uint64("seed", 1, "seed of the traffic")
	hosts   = flag.Int("hosts", 3, "hosts in the loads that have three by default")
	runs    = flag.Int("runs", 3, "timed runs; the median counts. With 0, only write the loads")
	keep    = flag.String("keep", "", "write each load to a new sub-folder of this `folder`, and leave it there")
	tshark  = flag.Bool("tshark", true, "time tshark too, once, on the loads that have goals; it takes minutes")
	tenfold = flag.Bool("tenfold", false, "also time ten times each load; bulk then takes 22 GB in TMPDIR")
	write   = flag.String("write", "", "only write the load.Spec on standard input, as JSON, to this `folder`")
)

func main() {
	log.SetFlags(0)
	flag.Parse()
	if *write != "" {
		if err := writeLoad(*write); err != nil {
			log.Fatal(err)
		}
		return
	}
	chosen, err := choose(flag.Args())
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("| load | packets | flows | synpath | tcpdump | tshark | times as fast as tcpdump | goal | ten times the load |")
	fmt.Println(strings.Repeat("| --- ", 9) + "|")
	status := 0
	for _, w := range chosen {
		if err := printRow(w); err != nil {
			log.Printf("%s: %v", w.name, err)
			status = 1
		}
	}
	os.Exit(status)
}

func choose(names []string) (chosen []workload, err error) {
	var known []string
	for _, w := range workloads() {
		known = append(known, w.name)
		if len(names) == 0 || slices.Contains(names, w.name) {
			chosen = append(chosen, w)
		}
	}
	for _, name := range names {
		if !slices.Contains(known, name) {
			return nil, fmt.Errorf("no load %q; there are %s", name, strings.Join(known, ", "))
		}
	}
	return chosen, nil
}

type result struct {
	load.Totals
	synpath, tcpdump, tshark cost
}

func printRow(w workload) error {
	r, err := run(w, *scale)
	if err != nil {
		return err
	}
	speedup, goal, growth := "-", "-", "-"
	if r.tcpdump.wall > 0 {
		times := r.tcpdump.wall.Seconds() / r.synpath.wall.Seconds()
		speedup = fmt.Sprintf("%.1f", times)
		if w.speedup > 0 && *scale == 1 {
			verdict := "missed"
			if times >= w.speedup && r.synpath.megabytes <= w.megabytes {
				verdict = "met"
			}
			goal = fmt.Sprintf("%g times, %g MB: %s", w.speedup, w.megabytes, verdict)
		}
	}
	if *tenfold {
		var large result
		if large, err = run(workload{name: w.name + "-tenfold", spec: w.spec, output: w.output}, 10**scale); err == nil {
			growth = fmt.Sprintf("%v: %.1f times the time", large.synpath, large.synpath.wall.Seconds()/r.synpath.wall.Seconds())
		}
	}
	fmt.Printf("| %s | %d | %d | %v | %v | %v | %s | %s | %s |\n", w.name, r.Packets, r.Flows, r.synpath, r.tcpdump, r.tshark,
		speedup, goal, growth)
	return err
}

func run(w workload, scale float64) (r result, err error) {
	dir, err := folderFor(w.name)
	if err != nil {
		return r, err
	}
	if *keep == "" {
		defer func() { err = cmp.Or(err, os.RemoveAll(dir)) }()
	}
	w.spec.Seed, w.spec.Flows = *seed, max(1, int(float64(w.spec.Flows)*scale))
	if w.spec.Hosts == 3 {
		w.spec.Hosts = *hosts
	}
	want, err := generate(dir, w.spec)
	if err != nil || *runs == 0 {
		return result{Totals: want}, err
	}
	got, err := totalsFound(*binary, dir)
	if err != nil {
		return r, err
	}
	if got != want {
		return r, fmt.Errorf("synpath found %+v, and the truth is %+v", got, want)
	}
	r, err = race(w, dir)
	r.Totals = want
	return r, err
}

func folderFor(name string) (string, error) {
	if *keep == "" {
		return os.MkdirTemp("", "synpath-bench-")
	}
	if err := os.MkdirAll(*keep, 0o755); err != nil {
		return "", err
	}
	dir := filepath.Join(*keep, name)
	return dir, os.Mkdir(dir, 0o755)
}

// race takes turns between synpath and tcpdump, so that a change in the machine's load falls on both.
func race(w workload, dir string) (r result, err error) {
	files, err := filepath.Glob(filepath.Join(dir, "*"))
	if err != nil {
		return r, err
	}
	ours, theirs := make([]cost, *runs), make([]cost, *runs)
	for i := range *runs {
		if ours[i], err = analyze(*binary, w.output, dir, nil); err != nil {
			return r, err
		}
		if theirs[i], err = runPeer(w.tcpdump, files); err != nil {
			return r, err
		}
	}
	r.synpath, r.tcpdump = summarise(ours), summarise(theirs)
	if *tshark && w.speedup > 0 {
		r.tshark, err = runPeer(tsharkSYNs, files)
	}
	return r, err
}

// generate writes a load from another process, whose memory does not count towards later peaks.
func generate(dir string, spec load.Spec) (totals load.Totals, err error) {
	request, err := json.Marshal(spec)
	if err != nil {
		return totals, err
	}
	cmd := exec.Command(os.Args[0], "-write", dir)
	cmd.Stdin, cmd.Stderr = strings.NewReader(string(request)), os.Stderr
	answer, err := cmd.Output()
	if err != nil {
		return totals, fmt.Errorf("write the load: %w", err)
	}
	syscall.Sync() // or writing back would overlap the timing
	err = json.Unmarshal(answer, &totals)
	return totals, err
}

func writeLoad(dir string) error {
	var spec load.Spec
	if err := json.NewDecoder(os.Stdin).Decode(&spec); err != nil {
		return err
	}
	totals, err := load.Write(dir, spec)
	if err != nil {
		return err
	}
	return json.NewEncoder(os.Stdout).Encode(totals)
}
