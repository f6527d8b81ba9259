package diagnose

import (
	"go/ast"
	"go/parser"
	"go/token"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// layers lists the packages of diagnose from the bottom up. Each may import only those before it.
var layers = []string{"routing", "firewall", "policy", "topology", "forward", "finding", "describe", "fix", "cause"}

func TestImportsGoOneWay(t *testing.T) {
	out, err := exec.Command("go", "list", "-f", `{{.ImportPath}} {{join .Imports " "}}`, "./...").Output()
	if err != nil {
		t.Fatal(err)
	}
	layerOf := func(path string) int { return slices.Index(layers, strings.TrimPrefix(path, "synpath/diagnose/")) }
	for line := range strings.Lines(string(out)) {
		paths := strings.Fields(line)
		if paths[0] == "synpath/diagnose" {
			continue
		}
		if layerOf(paths[0]) < 0 {
			t.Errorf("%s has no place in the layers", paths[0])
		}
		for _, imported := range paths[1:] {
			if layerOf(imported) >= layerOf(paths[0]) || imported == "synpath/diagnose" {
				t.Errorf("%s imports %s", paths[0], imported)
			}
		}
	}
}

func parsePackage(t *testing.T, dir string) map[string]*ast.File {
	t.Helper()
	files := map[string]*ast.File{}
	paths, _ := filepath.Glob(filepath.Join(dir, "*.go"))
	for _, path := range slices.DeleteFunc(paths, func(path string) bool { return strings.HasSuffix(path, "_test.go") }) {
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, 0)
		if err != nil {
			t.Fatal(err)
		}
		files[filepath.Base(path)] = file
	}
	if len(files) == 0 {
		t.Fatalf("there is no code in %s", dir)
	}
	return files
}

func TestTheModelHoldsNoSentence(t *testing.T) {
	sentence := regexp.MustCompile(`\w+ \w+ .*\.["` + "`]$")
	for _, dir := range []string{"topology", "forward"} {
		for name, file := range parsePackage(t, dir) {
			for node := range ast.Preorder(file) {
				if text, ok := node.(*ast.BasicLit); ok && sentence.MatchString(text.Value) {
					t.Errorf("%s/%s holds %s", dir, name, text.Value)
				}
			}
		}
	}
}

func TestNoCauseUsesAnother(t *testing.T) {
	files := parsePackage(t, "cause")
	delete(files, "cause.go")
	delete(files, "list.go")
	declaredIn := map[string]string{}
	for name, file := range files {
		for _, decl := range file.Decls {
			if function, ok := decl.(*ast.FuncDecl); ok && function.Recv == nil {
				declaredIn[function.Name.Name] = name
			}
		}
	}
	for name, file := range files {
		fields := map[*ast.Ident]bool{}
		for node := range ast.Preorder(file) {
			if selector, ok := node.(*ast.SelectorExpr); ok {
				fields[selector.Sel] = true
			}
			if id, ok := node.(*ast.Ident); ok && !fields[id] && declaredIn[id.Name] != "" && declaredIn[id.Name] != name {
				t.Errorf("%s uses %s of %s: put what they share in forward, describe or fix", name, id.Name, declaredIn[id.Name])
			}
		}
	}
}
