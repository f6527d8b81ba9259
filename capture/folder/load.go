// Package folder reads files, folders and standard input into evidence.
package folder

import (
	"context"
	"errors"
	"io"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"synpath/capture"
	"synpath/capture/pcapfile"
)

// Stdin is the path that stands for standard input.
const Stdin = "-"

// defaultPartSize is how much of a large file one goroutine reads at a time.
const defaultPartSize = 32 << 20

// Options say how to read. The zero value is ready to use.
type Options struct {
	Stdin      io.Reader // os.Stdin if nil
	UDPPorts   []uint16  // on which plain UDP is followed
	VXLANPorts []uint16  // read as VXLAN besides the usual ones
	Limit      int64     // of sightings; capture.DefaultLimit if 0
	// KeepFrames copies a pipe to a nameless temporary file, so that EachFrame can read it again.
	KeepFrames bool
	// StateOnly leaves the capture files unread.
	StateOnly bool
	// Progress, if set, counts the bytes read.
	Progress *Progress

	partSize int64
}

// Progress is safe to read while Load runs. Total is 0 if it is unknown.
type Progress struct{ Done, Total atomic.Int64 }

// loader holds what the goroutines of one Load share.
type loader struct {
	Options
	collector    *capture.Collector
	tree         fileTree
	stateEntries atomic.Int64 // see maxStateEntries

	mu       sync.Mutex
	captures map[*file]*captureFile
	// unreadable says what is wrong with each file that should have been evidence and is not.
	unreadable []error
}

// job is a file, or a part of one.
type job struct {
	*file
	part *pcapfile.Part
}

// Load reads each [HOST=]PATH: a capture file, pasted text, a folder, an archive, or Stdin.
func Load(ctx context.Context, args []string, options Options) (*capture.Evidence, error) {
	if options.Stdin == nil {
		options.Stdin = os.Stdin
	}
	in, err := findInputs(args, options.Stdin)
	if err != nil {
		return nil, err
	}
	options.Stdin = in.stdin
	if err := checkStateSize(in); err != nil {
		return nil, err
	}
	if options.StateOnly {
		in.files = nil
	}
	if options.Progress == nil {
		options.Progress = &Progress{}
	}
	// A pipe cannot be read twice, so nothing that might need a second reading is tried beside one.
	if slices.ContainsFunc(in.files, func(f *file) bool { return !f.regular }) {
		options.partSize = -1
	}
	evidence, err := loadOnce(ctx, in, options)
	if errors.Is(err, pcapfile.ErrPartBoundary) {
		options.partSize = -1
		return loadOnce(ctx, in, options)
	}
	return evidence, err
}

func loadOnce(ctx context.Context, in *inputs, options Options) (*capture.Evidence, error) {
	l := &loader{Options: options, collector: capture.NewCollector(), captures: map[*file]*captureFile{}}
	l.tree, l.unreadable = in.tree, slices.Clone(in.unreadable)
	run, err := l.readRun(in.runFiles)
	if err != nil {
		return nil, err
	}
	l.collector.UDPPorts = l.UDPPorts
	if l.Limit > 0 {
		l.collector.Limit = l.Limit
	}
	for _, path := range in.exports {
		l.collector.Notice("", "%s is left out: -o pcapng made it from other captures. To read it, name it alone", path)
	}
	clusterState := l.readState(in)
	l.nameInterfaces(in)
	if err := l.readFiles(ctx, in.files); err != nil {
		return nil, err
	}
	slices.SortFunc(l.unreadable, func(a, b error) int { return strings.Compare(a.Error(), b.Error()) })
	for _, err := range l.unreadable {
		l.collector.Notice("", "%v", err)
	}
	evidence := l.collector.Evidence()
	hasCapture := func(h *capture.Host) bool { return len(h.Sources) > 0 }
	evidence.Unreadable = len(l.unreadable)
	if evidence.Unreadable > 0 && run == nil && !options.StateOnly && !slices.ContainsFunc(evidence.Hosts, hasCapture) {
		return nil, errors.Join(l.unreadable[:min(len(l.unreadable), mostErrors)]...)
	}
	evidence.Cluster, evidence.Run, evidence.VXLANPorts = clusterState, run, l.VXLANPorts
	applyRun(evidence)
	namePods(evidence)
	return evidence, nothingRead(evidence, options.StateOnly)
}

// mostErrors is how many files an error names.
const mostErrors = 5

// leaveOut notes a file that cannot be read. That costs only the file, unless no other can be read either.
func (l *loader) leaveOut(path string, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.unreadable = append(l.unreadable, pathError(path, err))
}

func nothingRead(evidence *capture.Evidence, stateOnly bool) error {
	useful := func(h *capture.Host) bool { return len(h.Sources) > 0 || h.State != nil }
	switch {
	case slices.ContainsFunc(evidence.Hosts, useful) || evidence.Cluster != nil || evidence.Run != nil:
		return nil
	case stateOnly:
		return errors.New("there is no host state or cluster.json there")
	}
	problems := []error{errors.New("there is no capture to read")}
	for _, notice := range evidence.Notices[:min(len(evidence.Notices), mostErrors)] {
		problems = append(problems, errors.New(notice.Text))
	}
	return errors.Join(problems...)
}

// nameInterfaces tells apart the captures of one host, such as eth0.pcap and cni0.pcap, by their files' names.
func (l *loader) nameInterfaces(in *inputs) {
	first, several, ofLinks := map[string]string{}, map[string]bool{}, map[string]bool{}
	for _, f := range in.files {
		if !f.hostGiven || f.namespace != "" || f.inFolder && !hasCaptureExtension(f.path) {
			continue
		}
		if first[f.host] == "" {
			first[f.host] = bareName(f.path)
		}
		several[f.host] = several[f.host] || first[f.host] != bareName(f.path)
	}
	for _, f := range in.files {
		if f.namespace != "" {
			continue
		}
		name := bareName(f.path)
		isLink := f.hostGiven && in.stateDirs[f.host] != "" && l.hasLink(f.host, name)
		if ofLinks[f.host] = ofLinks[f.host] || isLink; isLink || f.hostGiven && several[f.host] {
			f.iface = name
		}
	}
	for name, byState := range in.stateNamed {
		if byState && several[name] && !ofLinks[name] {
			l.collector.Notice(name, "the folder holds a host's state, so all its captures are read as that one host's. "+
				"If they are of several hosts, give each a sub-folder")
		}
	}
}

func (l *loader) readFiles(ctx context.Context, files []*file) error {
	jobs, closeAll := l.splitIntoJobs(files)
	defer closeAll()
	if l.Progress.Total.Load() > 4*defaultPartSize {
		// Memory that is never touched puts off the first garbage collections, which would find nearly nothing.
		defer runtime.KeepAlive(make([]byte, 64<<20))
	}
	group, ctx := errgroup.WithContext(ctx)
	var next atomic.Int64
	// Whole files differ in size, and a pipe waits: more goroutines than processors keep every processor busy.
	workers := runtime.GOMAXPROCS(0)
	if len(jobs) <= 2*workers {
		workers = len(jobs)
	}
	for range workers {
		group.Go(func() error {
			w := newWorker(ctx, l)
			defer w.recorder.Close()
			for i := next.Add(1); i <= int64(len(jobs)); i = next.Add(1) {
				if err := w.read(jobs[i-1]); err != nil {
					return err
				}
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	for _, f := range files {
		if read := l.captures[f]; read != nil {
			l.noteMergedFile(f)
			if err := read.finish(l.collector); err != nil {
				read.withdraw()
				l.leaveOut(f.path, err)
			}
		}
	}
	return nil
}

// splitIntoJobs splits large files, so that one alone keeps every processor busy.
func (l *loader) splitIntoJobs(files []*file) (jobs []job, closeAll func()) {
	var opened []*os.File
	total, partSize := int64(0), l.partSize
	if partSize == 0 {
		partSize = defaultPartSize
	}
	for _, f := range files {
		total += f.size
		var parts []pcapfile.Part
		if partSize > 0 && f.size >= 2*partSize {
			// What cannot be opened or split is read whole, which reports the cause.
			if handle, err := os.Open(f.path); err == nil {
				opened = append(opened, handle)
				parts, _ = pcapfile.Split(quickReaderAt(handle), f.size, partSize)
			}
		}
		if len(parts) == 0 {
			jobs = slices.Insert(jobs, 0, job{file: f})
		}
		for i := range parts {
			jobs = append(jobs, job{f, &parts[i]})
		}
	}
	l.Progress.Done.Store(0)
	l.Progress.Total.Store(total)
	return jobs, func() {
		for _, handle := range opened {
			_ = handle.Close()
		}
	}
}
