//go:build manual

package main

import (
	"errors"
	"log"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/cobra/doc"
	"github.com/spf13/pflag"
)

// Built with the tag "manual", synpath only writes its man pages and shell completions, under the folder that its
// argument names. The tag keeps the Markdown and roff libraries out of the real program.
func init() {
	if err := writeManual(os.Args[1]); err != nil {
		log.Fatal(err)
	}
	os.Exit(0)
}

func writeManual(share string) (err error) {
	place := func(name string) string {
		path := filepath.Join(share, name)
		err = errors.Join(err, os.MkdirAll(filepath.Dir(path), 0o755))
		return path
	}
	bash, zsh := place("bash-completion/completions/synpath"), place("zsh/site-functions/_synpath")
	fish, pages := place("fish/vendor_completions.d/synpath.fish"), filepath.Dir(place("man/man1/synpath.1"))

	root := newRootCommand()
	root.DisableAutoGenTag = true
	quoteMarkdown(root)
	header := &doc.GenManHeader{Section: "1", Source: "synpath " + version(), Manual: "synpath manual"}
	return errors.Join(err, doc.GenManTree(root, header, pages),
		root.GenBashCompletionFileV2(bash, true), root.GenZshCompletionFile(zsh), root.GenFishCompletionFile(fish, true))
}

// quoteMarkdown protects the help, which is plain text, from the generator, which reads it as Markdown.
func quoteMarkdown(cmd *cobra.Command) {
	quote := strings.NewReplacer("*", `\*`, "_", `\_`, "<", `\<`).Replace
	cmd.Long = quote(cmd.Long)
	cmd.LocalFlags().VisitAll(func(flag *pflag.Flag) {
		value, usage := pflag.UnquoteUsage(flag)
		flag.Usage = quote(usage)
		if flag.DefValue == "" || flag.DefValue == "[]" { // the page shows the default, and would show nothing
			flag.DefValue = strings.ToUpper(value)
		}
	})
	for _, sub := range cmd.Commands() {
		quoteMarkdown(sub)
	}
}
