package report

import (
	"encoding/json"
	"io"
)

func writeJSON(w io.Writer, v *view) error {
	type jsonFinding struct {
		*finding
		Fixes    []string `json:"fixes"`
		Commands []fix    `json:"commands"`
	}
	findings := make([]jsonFinding, len(v.Findings))
	for i, f := range v.Findings {
		findings[i] = jsonFinding{f, []string{}, []fix{}}
		for _, advice := range f.Fixes {
			findings[i].Fixes = append(findings[i].Fixes, join(" ", advice.Intro(), advice.Command.String()))
			if !advice.Command.IsZero() {
				findings[i].Commands = append(findings[i].Commands, advice)
			}
		}
	}
	v.Verdict.Headline = keyword(v.Headline())
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	return encoder.Encode(struct {
		*view
		Findings []jsonFinding `json:"findings"`
	}{v, findings})
}
