package trace

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"

	"synpath/capture"
	"synpath/capture/folder"
	"synpath/capture/host"
	"synpath/capture/remote"
	"synpath/capture/stream"
	"synpath/correlate"
	"synpath/diagnose"
	"synpath/internal/netfacts"
	"synpath/report"
	"synpath/trace/fleet"
)

// Question is one connection that doctor is asked about. Its Host is as the user gave it, and may name a login.
type Question struct {
	diagnose.Connection
	// Place names the namespace on a live host. It has no pod.
	Place stream.Place
}

// Doctor examines the ranges, and the state saved in each [HOST=]PATH, if there is any. With a question, it predicts that
// connection instead.
func Doctor(ctx context.Context, inputs []string, ranges capture.Ranges, question *Question) (*report.Analysis, error) {
	evidence := &capture.Evidence{}
	var err error
	if len(inputs) > 0 {
		if evidence, err = folder.Load(ctx, inputs, folder.Options{StateOnly: true}); err != nil {
			return nil, err
		}
		if evidence.Cluster == nil && !slices.ContainsFunc(evidence.Hosts, func(h *capture.Host) bool { return h.State != nil }) {
			return nil, errors.New("there is no host state or cluster state to examine: doctor does not read packets")
		}
	}
	if evidence.Run != nil {
		evidence.Run.Command = nil // How a traced command ended says nothing about the configuration.
	}
	analysis := &report.Analysis{Evidence: evidence, Result: &correlate.Result{}, Doctor: true}
	if question == nil {
		analysis.Diagnosis = diagnose.Doctor(evidence, evidence.KnownRanges(ranges))
	} else {
		analysis.Diagnosis, err = diagnose.Predict(evidence, evidence.KnownRanges(ranges), question.Connection)
	}
	return analysis, err
}

// CollectState saves the state of the hosts, with no capture. It also saves the containers that doctor will look at, and
// gives a question, which may be nil, the names that its host and its namespace have in the folder.
func CollectState(ctx context.Context, options *fleet.Options, question *Question) error {
	f, err := fleet.New(options)
	if err != nil {
		return err
	}
	f.Plan.StateOnly = true
	if question != nil && question.Host != "" {
		f.Client, err = hostOf(f, question.Host)
	}
	if err == nil {
		err = f.Open()
	}
	if err == nil {
		err = f.Start("")
	}
	if err == nil {
		f.Finish(ctx)
		err = f.CheckAlive()
	}
	if err == nil && question != nil {
		err = inspectFor(ctx, f, question)
	} else if err == nil {
		f.Inspect(ctx, containersOn)
	}
	if err != nil {
		return f.Abandon(err)
	}
	defer f.Close()
	return f.SaveLast()
}

// hostOf returns the host that an entry names, and adds it if it is new.
func hostOf(f *fleet.Fleet, entry string) (*fleet.Host, error) {
	target, err := remote.ParseTarget(entry)
	if err != nil {
		return nil, fmt.Errorf("--from: %w", err)
	}
	if h := f.Find(func(h *fleet.Host) bool { return strings.EqualFold(h.Name, target.Name) }); h != nil {
		return h, nil
	}
	return f.Add(target), nil
}

// maxContainers bounds the containers that doctor reads on one host.
const maxContainers = 200

// containersOn selects the containers on a host's own networks, such as Docker's. A cluster's pods are too many.
func containersOn(h *fleet.Host) *stream.Inspect {
	state, _ := host.Read(os.DirFS(h.Dir()))
	var links []string
	for i := 0; state != nil && i < len(state.Links) && len(links) < maxContainers; i++ {
		if link := &state.Links[i]; link.PeerElsewhere && netfacts.IfaceIs(link.Master, netfacts.LocalNetwork) {
			links = append(links, link.Name)
		}
	}
	if links == nil {
		return nil
	}
	return &stream.Inspect{Links: links}
}

// inspectFor saves the namespaces at both ends of a connection. Only a first prediction tells where NAT sends it.
func inspectFor(ctx context.Context, f *fleet.Fleet, question *Question) error {
	if f.Client == nil && len(f.Hosts) == 1 {
		f.Client = f.Hosts[0]
	}
	if f.Client != nil && f.Client.Failure() != nil {
		return fmt.Errorf("%s: %w", f.Client.Name, f.Client.Failure())
	}
	answers := f.Inspect(ctx, func(h *fleet.Host) *stream.Inspect {
		if h != f.Client || question.Place == (stream.Place{}) {
			return nil
		}
		return &stream.Inspect{Place: question.Place}
	})
	if f.Client != nil {
		question.Host, question.Namespace = f.Client.Name, answers[f.Client].Place
	}
	if failure := answers[f.Client].Error; failure != "" {
		return fmt.Errorf("%s: %s", f.Client.Name, fleet.Clip(failure))
	}
	first, err := Doctor(ctx, []string{AsInput(f.Dir)}, capture.Ranges{}, question)
	if err != nil {
		return err
	}
	ends := first.Diagnosis.Prediction
	f.Inspect(ctx, func(*fleet.Host) *stream.Inspect {
		return &stream.Inspect{Addrs: []netip.Addr{ends.Client, ends.Server}}
	})
	return nil
}
