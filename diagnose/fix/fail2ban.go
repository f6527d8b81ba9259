package fix

import (
	"regexp"

	"synpath/diagnose/firewall"
	"synpath/internal/phrase"
)

// jailName finds the jail in the name of its chain or of its set of addresses.
var jailName = regexp.MustCompile(`(?:f2b-|fail2ban-|@addr6?-set-)([\w.-]+)`)

func (b blocked) fail2ban() bool {
	r, src := b.stop.Rule, b.stop.Packet.Src.Addr()
	jail := jailName.FindStringSubmatch(r.Text() + " " + r.Chain)
	if jail == nil || !src.IsValid() {
		return false
	}
	// A jail may give its chain another name than its own, so the command names no jail.
	change := firewall.Change{
		Command: phrase.F("fail2ban-client unban %s", src),
		Undo:    phrase.Command("fail2ban-client set %s banip %s", jail[1], src),
		Edit:    firewall.ExceptFrom(r, src),
	}
	b.class = firewall.Class{Src: b.class.Src}
	return b.offer(change, phrase.F("That opens every port that the ban had closed to it."),
		"Lift the ban on %s. List the address under ignoreip if it must not be banned again.", src)
}
