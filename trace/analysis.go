// Package trace drives the others: it analyses saved evidence, and runs a capture, alone or around one command.
package trace

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"

	"synpath/capture"
	"synpath/capture/folder"
	"synpath/correlate"
	"synpath/diagnose"
	"synpath/report"
)

// AnalysisOptions say how to read the evidence, and which flows to report.
type AnalysisOptions struct {
	Read   folder.Options
	Select correlate.Options
}

// sightingsPerPath is how many sightings take as much memory as a path does.
const sightingsPerPath = 15

// Analyze reads each [HOST=]PATH, matches the flows and explains them.
func Analyze(ctx context.Context, inputs []string, options AnalysisOptions) (*report.Analysis, error) {
	evidence, err := folder.Load(ctx, inputs, options.Read)
	if err != nil {
		return nil, err
	}
	options.Select.MaxPaths = max(int(cmp.Or(options.Read.Limit, capture.DefaultLimit)/sightingsPerPath), 1)
	result := correlate.Correlate(evidence, options.Select)
	if result.ExcessPaths > 0 {
		return nil, fmt.Errorf("the flows take %d distinct paths, and the limit is %d. "+
			"Narrow the run with --address, --port or a range. With memory to spare, "+
			"raise --max-sightings", result.ExcessPaths, options.Select.MaxPaths)
	}
	evidence.Notices = append(evidence.Notices, result.Notices...)
	diagnosis := diagnose.Diagnose(evidence, result, evidence.KnownRanges(options.Select.Ranges))
	return &report.Analysis{Evidence: evidence, Result: result, Diagnosis: diagnosis}, nil
}

// AsInput returns a path that an analysis cannot take for HOST=PATH, or for standard input.
func AsInput(dir string) string {
	if filepath.IsAbs(dir) {
		return dir
	}
	return "./" + dir
}
