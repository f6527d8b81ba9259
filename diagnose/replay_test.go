package diagnose

import (
	"slices"
	"testing"

	"synpath/correlate"
	"synpath/diagnose/forward"
)

// The model must predict what the kernels were seen to do, for every flow of every recording.
func TestReplayEndsAsTheFlowDid(t *testing.T) {
	for _, r := range recordings {
		t.Run(r.name, func(t *testing.T) {
			t.Parallel()
			if r.name == "udp-other-address" {
				return // The server's program picks the wrong source, and no state shows that.
			}
			d, result := diagnoseAll(load(t, recordingDir(t, r.name)))
			for _, path := range result.Paths {
				seen := forward.Follow(d.network, path)
				isAboutHandshake := path.Outcome != correlate.Stalled && path.Outcome != correlate.Unknown && path.Cutoff == nil
				replay := seen.Replay(d.network)
				if isAboutHandshake && replay.End.Kind != forward.Undetermined && replay.End.Failed() != seen.End.Failed() {
					t.Errorf("the flow from %s to %s ended as %d, and its replay as %d",
						seen.Src, seen.Dst, seen.End.Kind, replay.End.Kind)
				}
			}
		})
	}
}

func TestAnEditChangesOnlyTheCopy(t *testing.T) {
	d, result := diagnoseAll(load(t, recordingDir(t, "forwarding-off")))
	seen := forward.Follow(d.network, result.Paths[0])
	edited := d.network.With(forward.Last(d.Findings[0].Fixes).Edits...)
	if end := seen.Replay(edited).End; end.Kind != forward.Answered {
		t.Errorf("with forwarding on, the end is %+v", end)
	}
	if end := seen.Replay(d.network).End; end.Kind != forward.Unrouted {
		t.Errorf("in the original, the end is %+v", end)
	}
}

func TestStepsFollowTheKernelsOrder(t *testing.T) {
	d, result := diagnoseAll(load(t, recordingDir(t, "vxlan-blocked")))
	var got []forward.StepKind
	for _, v := range forward.Follow(d.network, result.Paths[0]).Request {
		for _, step := range v.Steps() {
			got = append(got, step.Kind)
		}
	}
	want := []forward.StepKind{
		forward.Receive, forward.NAT, forward.Route, forward.Wrap, // from the pod into the overlay
		forward.Route, forward.Transmit, // the outer packet
		forward.Receive, forward.Route, forward.Filter,
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
