package correlate

import (
	"synpath/capture"
	"synpath/capture/packet"
)

// Pings from containers often share an id, which a NAT keeps. One after another, two clients' pings then have the very
// same addresses beyond the NAT, and would join the two clients into one flow. So where a tuple's sequence starts again,
// each host's view of each run is a leg of its own, to be linked by its IP ids.

// pingRun is the latest run of one tuple on one host.
type pingRun struct {
	number uint32
	last   *placedSighting // its latest request, at the place where the host first saw it
}

func (r pingRun) restartedBy(s *placedSighting) bool {
	return s.Serial <= r.last.Serial && s.Time-r.last.Time > attemptGap &&
		(s.Known & r.last.Known).Has(packet.HasID) && s.ID != r.last.ID
}

// numberPingRuns gives each sighting of a tuple that was used again the number of its run, by the sighting's position.
func numberPingRuns(group []placedSighting) map[uint32]uint32 {
	reused := map[tuple]bool{}
	eachPingRun(group, func(_ *placedSighting, t tuple, _ uint32, restarts bool) {
		if restarts {
			reused[t] = true
		}
	})
	if len(reused) == 0 {
		return nil
	}
	numbers := map[uint32]uint32{}
	eachPingRun(group, func(s *placedSighting, t tuple, number uint32, _ bool) {
		if reused[t] {
			numbers[s.position] = number
		}
	})
	return numbers
}

// eachPingRun visits each sighting with its request's tuple, and its run's number or 0.
func eachPingRun(group []placedSighting, visit func(s *placedSighting, request tuple, number uint32, restarts bool)) {
	runs, count := map[tuple]pingRun{}, uint32(0)
	for i := range group {
		s := &group[i]
		if i > 0 && s.host != group[i-1].host {
			runs = map[tuple]pingRun{}
		}
		t := tupleOf(s.Sighting)
		if s.Kind.Role() == capture.Answer {
			t = t.reversed()
		}
		run, known := runs[t]
		restarts := false
		if s.Kind.Role() == capture.Request && (!known || s.place == run.last.place && s.TTL == run.last.TTL) {
			if restarts = known && run.restartedBy(s); restarts || !known {
				count++
				run.number = count
			}
			run.last = s
			runs[t] = run
		}
		visit(s, t, run.number, restarts)
	}
}
