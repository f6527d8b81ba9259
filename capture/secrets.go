package capture

import (
	"encoding/json"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strings"
)

// Omitted stands for text that was left out because it could hold a password or a token.
const Omitted = "…"

// UnmarshalJSON hides the secrets in a folder that an earlier release saved.
func (r *Run) UnmarshalJSON(data []byte) error {
	type plain Run
	if err := json.Unmarshal(data, (*plain)(r)); err != nil {
		return err
	}
	r.HideSecrets()
	return nil
}

// HideSecrets keeps only what is known to be harmless of the command's arguments and of --via. It does not change the
// slices or the Command that r had.
func (r *Run) HideSecrets() {
	if r.KeepArgs {
		return
	}
	if r.Command != nil {
		command := *r.Command
		command.Args = HarmlessArgs(command.Args)
		command.ArgsOmitted = command.ArgsOmitted || !slices.Equal(command.Args, r.Command.Args)
		r.Command = &command
	}
	if at := slices.Index(r.Reach.Flags, "--via") + 1; at > 0 && at < len(r.Reach.Flags) &&
		!harmlessVia.MatchString(r.Reach.Flags[at]) {
		r.Reach.Flags, r.Reach.ViaOmitted = slices.Clone(r.Reach.Flags), true
		r.Reach.Flags[at] = Omitted
	}
}

var (
	// harmlessVia matches a --via made only of well-known words, unlike `sshpass -p WORD ssh {host}`.
	harmlessVia = regexp.MustCompile(`^(\s*(sudo|docker|podman|nerdctl|lxc|incus|multipass|tailscale|tsh|ssh|ip|netns|exec|` +
		`-[a-zA-Z]|--|["']?\{host\}["']?))+\s*$`)
	// oneLetterFlag matches no flag with a value joined to it, as in `mysql -pWORD`.
	oneLetterFlag = regexp.MustCompile(`^-[a-zA-Z46-]$`)
)

// HarmlessArgs keeps the program's name, one-letter flags, IP addresses, and the scheme, host and port of each URL. A word
// such as admin:1234 could be a host and port or a user and password, so it goes.
func HarmlessArgs(args []string) (kept []string) {
	for i, arg := range args {
		switch {
		case strings.Contains(arg, "://"):
			arg = urlOrigin(arg)
		case i == 0 &&
			!strings.ContainsAny(arg, " \t\n=@?"), oneLetterFlag.MatchString(arg), isAddress(strings.TrimPrefix(arg, "@")):
		default:
			arg = Omitted
		}
		if arg != Omitted || len(kept) == 0 || kept[len(kept)-1] != Omitted {
			kept = append(kept, arg)
		}
	}
	return kept
}

func isAddress(text string) bool {
	_, notAddr := netip.ParseAddr(text)
	_, notAddrPort := netip.ParseAddrPort(text)
	return notAddr == nil || notAddrPort == nil
}

// hostAndPort matches no settings after the host, as in sqlserver://db;password=WORD.
var hostAndPort = regexp.MustCompile(`^([\pL\pN._-]+|\[[0-9a-fA-F:.]+\])(:\d{1,5})?$`)

func urlOrigin(text string) string {
	parsed, err := url.Parse(text)
	if err != nil || parsed.Scheme == "" || !hostAndPort.MatchString(parsed.Host) {
		return Omitted
	}
	_, rest, _ := strings.Cut(text, "://")
	origin := parsed.Scheme + "://" + parsed.Host
	end := strings.IndexAny(rest, "/?#")
	switch {
	case end < 0:
		return origin
	case strings.Contains(rest[end:], "@"): // a password with a slash in it is then taken for the host and path
		return Omitted
	case rest[end:] == "/":
		return origin + "/"
	}
	return origin + "/" + Omitted
}
