package remote

import (
	"cmp"
	"slices"
	"testing"
)

func TestReachGivesTheEntriesAsTyped(t *testing.T) {
	typed := []string{"node-1", "ops@node-2", "kvm=root@10.0.0.1", "localhost"}
	targets, err := ParseTargets(typed)
	if err != nil {
		t.Fatal(err)
	}
	kubectl, _ := NewKubectl("", "home", "node-2", targets)
	reach := Reach(targets, &Dialer{Via: "lxc exec {host} --"}, kubectl)
	for i, target := range targets {
		if got := cmp.Or(reach.Entries[target.Name], target.Name); got != typed[i] {
			t.Errorf("%s is reached as %s", typed[i], got)
		}
	}
	if want := []string{"--via", "lxc exec {host} --", "--context=home", "--kube-host", "ops@node-2"}; !slices.Equal(reach.Flags,
		want) || reach.Local != Local().Name {
		t.Errorf("got %+v", reach)
	}
}
