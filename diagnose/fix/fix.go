// Package fix knows how to change a host or a cluster: the command, its undo, and the same edit of the model. It finds no cause.
package fix

import (
	"synpath/diagnose/finding"
	"synpath/diagnose/topology"
	"synpath/internal/phrase"
)

// Change returns a fix that a plan can use: a command and its undo, both to run in a namespace, and the edit that makes the
// same change in the model. The undo is empty only for state that the kernel learns again by itself.
func Change(ns *topology.Namespace, command, undo phrase.Text, edit topology.Edit) finding.Fix {
	fix := finding.Run(ns, command)
	if !undo.IsZero() {
		fix.Undo = finding.Run(ns, undo).Command
	}
	if edit.Namespace = ns; ns.State != nil && !fix.Command.IsZero() {
		fix.Edits = []topology.Edit{edit}
	}
	return fix
}

// All joins fixes for one host, so that each command runs if the one before it worked. It skips those with no command.
func All(fixes ...finding.Fix) (all finding.Fix) {
	for _, fix := range fixes {
		if !fix.Command.IsZero() {
			all.Host, all.Edits, all.IsWide = fix.Host, append(all.Edits, fix.Edits...), all.IsWide || fix.IsWide
			all.Command, all.Undo = phrase.Join(" && ", all.Command, fix.Command), phrase.Join(" && ", fix.Undo, all.Undo)
			all.SideEffect = phrase.Join(" ", all.SideEffect, fix.SideEffect)
		}
	}
	return all
}
