package phrase_test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"path/filepath"
	"strings"
	"testing"
)

// Redaction leaves a format as it is, so a format that is put together at run time could leak what went into it.
func TestEveryFormatInTheProjectIsAConstant(t *testing.T) {
	fileSet := token.NewFileSet()
	var files []*ast.File
	err := filepath.WalkDir("../..", func(path string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") ||
			filepath.Base(filepath.Dir(path)) == "phrase" {
			return err
		}
		file, err := parser.ParseFile(fileSet, path, nil, parser.SkipObjectResolution)
		files = append(files, file)
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	for _, at := range variableFormats(files) {
		t.Errorf("%s: the format is not a constant: pass what varies as a value", fileSet.Position(at))
	}
}

func TestVariableFormatsAreFound(t *testing.T) {
	file, err := parser.ParseFile(token.NewFileSet(), "", `package p
const greeting = "hello %s"
func (f *F) Add(host, format string, values ...any) { phrase.F(format, values...) }
func good(f *F, name string) { phrase.F("a "+greeting, name); f.Add(name, "%s", name) }
func bad(f *F, name string) { text := "a " + name; phrase.F(text); f.Add("", "a "+name); phrase.Join(text) }`, 0)
	if err != nil {
		t.Fatal(err)
	}
	if found := variableFormats([]*ast.File{file}); len(found) != 3 {
		t.Errorf("found %d, want 3", len(found))
	}
}

// variableFormats goes by names alone. A function that passes its parameter on as a format takes a format too.
func variableFormats(files []*ast.File) (found []token.Pos) {
	formatAt := map[string]int{"phrase.F": 0, "phrase.Sentence": 0, "phrase.Command": 0, "phrase.Join": 0}
	constants := map[string]bool{}
	for _, file := range files {
		for node := range ast.Preorder(file) {
			if decl, ok := node.(*ast.GenDecl); ok && decl.Tok == token.CONST {
				for _, spec := range decl.Specs {
					for _, name := range spec.(*ast.ValueSpec).Names {
						constants[file.Name.Name+"."+name.Name] = true
					}
				}
			}
		}
	}
	for known := 0; known < len(formatAt); {
		known, found = len(formatAt), nil
		for _, file := range files {
			ast.PreorderStack(file, nil, func(node ast.Node, stack []ast.Node) bool {
				format := formatOf(node, file.Name.Name, stack, formatAt)
				if format == nil || isConstant(format, file.Name.Name, constants) {
					return true
				}
				if function, at := passedBy(format, file.Name.Name, stack); function != "" {
					formatAt[function] = at
				} else {
					found = append(found, format.Pos())
				}
				return true
			})
		}
	}
	return found
}

// formatOf returns the format of a call that takes one, or nil. An exported method is known as ".Name", a closure as
// "package.function.name", and any other function or method as "package.name".
func formatOf(node ast.Node, pkg string, stack []ast.Node, formatAt map[string]int) ast.Expr {
	call, ok := node.(*ast.CallExpr)
	if !ok {
		return nil
	}
	var names []string
	switch function := call.Fun.(type) {
	case *ast.Ident:
		names = []string{pkg + "." + function.Name, closureName(pkg, stack, function)}
	case *ast.SelectorExpr:
		names = []string{"." + function.Sel.Name, pkg + "." + function.Sel.Name}
		if x, ok := function.X.(*ast.Ident); ok {
			names = append(names, x.Name+"."+function.Sel.Name)
		}
	}
	for _, name := range names {
		if at, ok := formatAt[name]; ok && at < len(call.Args) && !hasEarlierFormat(call, at) {
			return call.Args[at]
		}
	}
	return nil
}

// hasEarlierFormat knows a call of another method of the same name, whose format comes first.
func hasEarlierFormat(call *ast.CallExpr, at int) bool {
	literal, ok := call.Args[0].(*ast.BasicLit)
	return at > 0 && (ok && strings.Contains(literal.Value, "%") || call.Ellipsis.IsValid() && at == len(call.Args)-1)
}

func closureName(pkg string, stack []ast.Node, name *ast.Ident) string {
	if function, ok := stack[1].(*ast.FuncDecl); ok {
		return pkg + "." + function.Name.Name + "." + name.Name
	}
	return ""
}

func isConstant(expr ast.Expr, pkg string, constants map[string]bool) bool {
	switch expr := expr.(type) {
	case *ast.BasicLit:
		return true
	case *ast.BinaryExpr:
		return isConstant(expr.X, pkg, constants) && isConstant(expr.Y, pkg, constants)
	case *ast.Ident:
		return constants[pkg+"."+expr.Name]
	}
	return false
}

// passedBy returns the enclosing function of which the format is a parameter, and the parameter's index.
func passedBy(format ast.Expr, pkg string, stack []ast.Node) (function string, at int) {
	parameter, _ := format.(*ast.Ident)
	for i, node := range stack {
		var signature *ast.FuncType
		switch node := node.(type) {
		case *ast.FuncDecl:
			if signature, function = node.Type, pkg+"."+node.Name.Name; node.Recv != nil && node.Name.IsExported() {
				function = "." + node.Name.Name
			}
		case *ast.FuncLit:
			if assignment, ok := stack[i-1].(*ast.AssignStmt); ok {
				if name, ok := assignment.Lhs[0].(*ast.Ident); ok {
					signature, function = node.Type, closureName(pkg, stack, name)
				}
			}
		}
		if signature == nil || parameter == nil {
			continue
		}
		at = 0
		for _, field := range signature.Params.List {
			for _, name := range field.Names {
				if name.Name == parameter.Name {
					return function, at
				}
				at++
			}
		}
	}
	return "", 0
}
