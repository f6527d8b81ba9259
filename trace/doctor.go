package trace

import (
	"context"
	"errors"
	"slices"

	"synpath/capture"
	"synpath/capture/folder"
	"synpath/correlate"
	"synpath/diagnose"
	"synpath/report"
)

// Doctor examines the ranges, and the state saved in each [HOST=]PATH, if there is any.
func Doctor(ctx context.Context, inputs []string, ranges capture.Ranges) (*report.Analysis, error) {
	evidence := &capture.Evidence{}
	if len(inputs) > 0 {
		var err error
		if evidence, err = folder.Load(ctx, inputs, folder.Options{StateOnly: true}); err != nil {
			return nil, err
		}
		if evidence.Cluster == nil && !slices.ContainsFunc(evidence.Hosts, func(h *capture.Host) bool { return h.State != nil }) {
			return nil, errors.New("there is no host state or cluster state to examine: doctor does not read packets")
		}
	}
	diagnosis := diagnose.Doctor(evidence, evidence.KnownRanges(ranges))
	return &report.Analysis{Evidence: evidence, Result: &correlate.Result{}, Diagnosis: diagnosis, Doctor: true}, nil
}
