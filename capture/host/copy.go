package host

import (
	"maps"
	"reflect"
	"slices"
)

// Clone returns a copy whose links, routes, rules, neighbours, listeners, conntrack entries and sysctls can be changed.
// The slices inside a link or a route are shared: replace them, and do not write into them.
func (s *State) Clone() *State {
	clone := &State{}
	from, to := reflect.ValueOf(s).Elem(), reflect.ValueOf(clone).Elem()
	for i := range to.NumField() {
		if to.Field(i).CanSet() { // The indexes are not exported, and are built again.
			to.Field(i).Set(from.Field(i))
		}
	}
	clone.Links, clone.Routes, clone.Neighbours = slices.Clone(s.Links), slices.Clone(s.Routes), slices.Clone(s.Neighbours)
	clone.Rules, clone.Rules6, clone.Sysctls = slices.Clone(s.Rules), slices.Clone(s.Rules6), maps.Clone(s.Sysctls)
	clone.Listeners, clone.Conntrack = slices.Clone(s.Listeners), slices.Clone(s.Conntrack)
	return clone
}
