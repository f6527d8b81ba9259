package host

import (
	"encoding/json"
	"strings"
)

func parseDrops(text string) ([]Drop, error) {
	drops, refused := []Drop{}, 0
	for line := range strings.Lines(text) {
		if drop, ok := ParseDrop(line); ok {
			drops = append(drops, drop)
		} else if strings.TrimSpace(line) != "" {
			refused++
		}
	}
	return withSkippedLines(drops, refused)
}

// ParseDrop reads one line of DropsFile.
func ParseDrop(line string) (drop Drop, ok bool) {
	err := json.Unmarshal([]byte(line), &drop)
	return drop, err == nil && drop.Reason != "" && drop.Src.IsValid() && drop.Dst.IsValid()
}
