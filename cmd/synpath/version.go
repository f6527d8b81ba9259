package main

import (
	"cmp"
	"fmt"
	"runtime"
	"runtime/debug"
	"strings"

	"github.com/spf13/cobra"
)

// release is set by `make dist`. Other builds take their version from git, as Go records it.
var release string

func version() string {
	if info, ok := debug.ReadBuildInfo(); ok && release == "" {
		return strings.TrimPrefix(info.Main.Version, "v")
	}
	return cmp.Or(release, "(devel)")
}

func versionLine() string {
	return fmt.Sprintf("synpath %s %s/%s %s%s", version(), runtime.GOOS, runtime.GOARCH, runtime.Version(), optionalParts())
}

func newVersionCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "version",
		Short: "Print the version, the platform and the optional parts that are built in",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			_, err := fmt.Fprintln(cmd.OutOrStdout(), versionLine())
			return err
		},
	}
}

// optionalParts names the build tags, such as agents and libpcap.
func optionalParts() string {
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, setting := range info.Settings {
			if setting.Key == "-tags" && setting.Value != "" {
				return ", with " + strings.ReplaceAll(setting.Value, ",", " and ")
			}
		}
	}
	return ""
}
