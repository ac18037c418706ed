package compat

import (
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
)

var releasedPackages = []string{
	"qtrace/alloc", "qtrace/alloc/dca", "qtrace/alloc/layout",
	"qtrace/analysis", "qtrace/output", "qtrace/probes", "qtrace/trace",
}

func TestGoAPI(t *testing.T) { checkList(t, "api.txt", loadAPI(t, *release)) }

// api lists what a program in another module can rely on, a fact to a line.
type api struct {
	lines []string
	// aliases has the old name of each type that moved out of a released package.
	aliases map[*types.TypeName]string
}

func loadAPI(t *testing.T, folder string) []string {
	list := exec.Command("go", append([]string{"list", "-deps", "-export", "-f", "{{.ImportPath}} {{.Export}}"}, releasedPackages...)...)
	list.Dir, list.Stderr = folder, os.Stderr
	out, err := list.Output()
	must(t, err)
	exports := map[string]string{}
	for line := range strings.Lines(string(out)) {
		path, file, _ := strings.Cut(strings.TrimSpace(line), " ")
		exports[path] = file
	}
	compiled := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) { return os.Open(exports[path]) })

	a := api{aliases: map[*types.TypeName]string{}}
	var objects []types.Object
	for _, path := range releasedPackages {
		pkg, err := compiled.Import(path)
		must(t, err)
		for _, name := range pkg.Scope().Names() {
			if object := pkg.Scope().Lookup(name); object.Exported() {
				objects = append(objects, object)
				a.noteAlias(object)
			}
		}
	}
	for _, object := range objects {
		a.addObject(object)
	}
	return a.lines
}

func (a *api) noteAlias(object types.Object) {
	_, isType := object.(*types.TypeName)
	named, isNamed := types.Unalias(object.Type()).(*types.Named)
	if !isType || !isNamed {
		return
	}
	home := named.Obj().Pkg()
	if home != nil && strings.HasPrefix(home.Path(), "qtrace/") && !slices.Contains(releasedPackages, home.Path()) {
		a.aliases[named.Obj()] = qualified(object)
	}
}

func qualified(object types.Object) string {
	if object.Pkg() == nil {
		return object.Name()
	}
	return strings.TrimPrefix(object.Pkg().Path(), "qtrace/") + "." + object.Name()
}

func (a *api) add(words ...string) {
	a.lines = append(a.lines, strings.TrimSpace(strings.Join(words, " ")))
}

func (a *api) addObject(object types.Object) {
	name := qualified(object)
	switch object := object.(type) {
	case *types.Const:
		a.add(name, "const", a.spell(object.Type()), "=", object.Val().ExactString())
	case *types.Var:
		a.add(name, "var", a.spell(object.Type()))
	case *types.Func:
		a.add(name, a.spell(object.Type()))
	case *types.TypeName:
		a.addType(name, types.Unalias(object.Type()))
	}
}

func (a *api) addType(name string, typ types.Type) {
	if same := a.spell(typ); same != name {
		a.add(name, "type =", same)
	}
	if fields, isStruct := typ.Underlying().(*types.Struct); isStruct {
		a.add(name, "type struct")
		if types.Comparable(typ) {
			a.add(name, "comparable")
		}
		for i := range fields.NumFields() {
			if field := fields.Field(i); field.Embedded() && field.Exported() {
				a.add(name+"."+field.Name(), "embedded", a.spell(field.Type()), fields.Tag(i))
			} else if field.Exported() {
				a.add(name+"."+field.Name(), "field", a.spell(field.Type()), fields.Tag(i))
			}
		}
	} else {
		a.add(name, "type", a.spell(typ.Underlying()))
	}
	for _, set := range []struct {
		of       string
		receiver types.Type
	}{{"method", typ}, {"pointer method", types.NewPointer(typ)}} {
		for method := range types.NewMethodSet(set.receiver).Methods() {
			if method.Obj().Exported() {
				a.add(name+"."+method.Obj().Name(), set.of, a.spell(method.Type()))
			}
		}
	}
}

// spell differs from [types.TypeString] in that it leaves out the names of
// parameters, and calls a type that moved by its old name.
func (a *api) spell(typ types.Type) string {
	switch typ := types.Unalias(typ).(type) {
	case *types.Named:
		name, moved := a.aliases[typ.Obj()]
		if !moved {
			name = qualified(typ.Obj())
		}
		for argument := range typ.TypeArgs().Types() {
			name += "[" + a.spell(argument) + "]"
		}
		return name
	case *types.Pointer:
		return "*" + a.spell(typ.Elem())
	case *types.Slice:
		return "[]" + a.spell(typ.Elem())
	case *types.Array:
		return fmt.Sprintf("[%d]%s", typ.Len(), a.spell(typ.Elem()))
	case *types.Map:
		return "map[" + a.spell(typ.Key()) + "]" + a.spell(typ.Elem())
	case *types.Signature:
		text := "func(" + a.spellAll(typ.Params())
		if typ.Variadic() {
			text += "..."
		}
		return strings.TrimSuffix(text+") ("+a.spellAll(typ.Results())+")", " ()")
	case *types.Interface:
		// All the methods are on one line, as one more breaks the types that implement it.
		var methods []string
		for method := range typ.Methods() {
			methods = append(methods, method.Name()+" "+a.spell(method.Type()))
		}
		return "interface{" + strings.Join(methods, "; ") + "}"
	default:
		return typ.String()
	}
}

func (a *api) spellAll(tuple *types.Tuple) string {
	var all []string
	for variable := range tuple.Variables() {
		all = append(all, a.spell(variable.Type()))
	}
	return strings.Join(all, ", ")
}
