package cause

import (
	"testing"
	"time"
)

func TestClocksOnEitherSideOfTheReferenceAddUp(t *testing.T) {
	skews := []skew{{"b", "a", -5 * time.Second}, {"c", "a", 3 * time.Second}, {"e", "d", 4 * time.Second}}
	if got := spread(skews); got != 8*time.Second {
		t.Errorf("b and c are 8s apart, not %v", got)
	}
}
