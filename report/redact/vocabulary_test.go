package redact

import (
	"flag"
	"go/scanner"
	"go/token"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"unicode"
)

var update = flag.Bool("update", false, "rewrite words_generated.txt")

// A word that is missing is replaced as though it were a name: that leaks nothing, but spoils a sentence.
func TestVocabularyIsCurrent(t *testing.T) {
	words := map[string]bool{}
	for _, folder := range []string{"capture", "correlate", "diagnose", "report", "trace"} {
		err := filepath.WalkDir(filepath.Join("..", "..", folder), func(path string, _ fs.DirEntry, err error) error {
			if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
				return err
			}
			source, err := os.ReadFile(path)
			addWords(words, source)
			return err
		})
		if err != nil {
			t.Fatal(err)
		}
	}
	sorted := slices.Sorted(maps.Keys(words))
	if *update {
		if err := os.WriteFile("words_generated.txt", []byte(strings.Join(sorted, "\n")+"\n"), 0o600); err != nil {
			t.Fatal(err)
		}
		return
	}
	known := loadVocabulary()
	if missing := slices.DeleteFunc(sorted, func(word string) bool { return known[word] }); len(missing) > 0 {
		t.Errorf("run `go generate ./report/redact`: the vocabulary lacks %q", missing)
	}
}

var formatVerb = regexp.MustCompile(`%[-+#0-9.*\[\]]*[a-zA-Z]`)

func addWords(words map[string]bool, source []byte) {
	var s scanner.Scanner
	s.Init(token.NewFileSet().AddFile("", -1, len(source)), source, nil, 0)
	for _, kind, literal := s.Scan(); kind != token.EOF; _, kind, literal = s.Scan() {
		if kind != token.STRING {
			continue
		}
		text, _ := strconv.Unquote(literal)
		text = strings.ToLower(formatVerb.ReplaceAllString(text, " "))
		for {
			text = strings.TrimLeftFunc(text, func(r rune) bool { return !isAlphanumeric(r) })
			word := wordAt(text)
			if word == "" {
				break
			}
			if text = text[len(word):]; !unicode.IsLetter(firstRune(word)) {
				continue
			}
			words[word] = true
			for part := range strings.SplitSeq(word, ".") {
				if unicode.IsLetter(firstRune(part)) {
					words[part] = true
				}
			}
		}
	}
}
