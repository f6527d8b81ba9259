package report

import (
	"synpath/diagnose"
	"synpath/internal/phrase"
)

// prediction is the way of the connection that doctor was asked about.
type prediction struct {
	Flow  phrase.Text     `json:"flow"`
	Works bool            `json:"works"`
	Steps []predictedStep `json:"steps"`
}

type predictedStep struct {
	Packet keyword     `json:"packet"` // "request" or "reply"
	Where  phrase.Text `json:"where"`
	Text   phrase.Text `json:"text"`
	End    bool        `json:"end,omitempty"`
}

func newPrediction(source *diagnose.Prediction) *prediction {
	if source == nil {
		return nil
	}
	p := &prediction{Flow: source.Flow, Works: source.Works, Steps: []predictedStep{}}
	for _, step := range source.Steps {
		packet := keyword("request")
		if step.IsReply {
			packet = "reply"
		}
		p.Steps = append(p.Steps, predictedStep{packet, step.Where, step.Text, step.IsEnd})
	}
	return p
}

// prediction writes a heading for each direction and each host, with that host's steps under it.
func (t *terminal) prediction(p *prediction) {
	t.put(bold, "Predicted way of ").wrap(bold, 2, p.Flow.String()).end()
	var last predictedStep
	for _, step := range p.Steps {
		if step.Packet != last.Packet || step.Where.String() != last.Where.String() {
			t.tab(2).put(faint, string(step.Packet)+" on ").put(plain, step.Where.String()).end()
		}
		if t.tab(4); step.End {
			t.mark(statusFailed)
		}
		t.wrap(plain, 6, step.Text.String()).end()
		last = step
	}
}

func (m markdown) prediction(p *prediction) {
	m.line("\n### Predicted way of %s\n\n| packet | where | step |\n| --- | --- | --- |", escapeMarkup(p.Flow.String()))
	for _, step := range p.Steps {
		text := step.Text.String()
		if step.End {
			text = statusFailed.Mark() + " " + text
		}
		m.row(string(step.Packet), step.Where.String(), text)
	}
}
