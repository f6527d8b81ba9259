package cluster

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

var objectShape = sync.OnceValue(func() shape { return shapeOf(reflect.TypeFor[object]()) })

// decodeObjects returns the objects of use in a run of JSON objects and lists.
func decodeObjects(data []byte) (objects []*object, err error) {
	if len(data) > 0 && data[0] >= 0x80 { // Spares plain text a copy.
		if data, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), data); err != nil {
			return nil, err
		}
	}
	p := &pruner{data: data}
	if p.peek() == 0 {
		return nil, errors.New("it is empty")
	}
	for p.peek() != 0 {
		more, err := p.document()
		if err != nil {
			return nil, err
		}
		objects = append(objects, more...)
	}
	return objects, nil
}

// document reads one object, or one list.
func (p *pruner) document() ([]*object, error) {
	var items [][]byte
	p.out = nil
	p.copyObject(objectShape(), func(key []byte) {
		if string(key) != "items" || p.peek() != '[' {
			p.skip()
			return
		}
		outer := p.out
		p.out = nil
		p.sequence('[', ']', func() {
			p.out = p.out[:0]
			p.copy(objectShape())
			items = append(items, slices.Clone(p.out))
		})
		p.out = outer
	})
	if p.err != nil {
		return nil, p.err
	}
	var head struct{ APIVersion, Kind string }
	if err := json.Unmarshal(p.out, &head); err != nil {
		return nil, err
	}
	switch {
	case items == nil && head.Kind == "":
		return nil, errors.New("it holds no Kubernetes object")
	case items == nil:
		items = [][]byte{p.out}
	case head.Kind == "List":
		head.APIVersion = ""
	}
	// The API server leaves the kind out of a list's items.
	return decodeItems(items, head.APIVersion, strings.TrimSuffix(head.Kind, "List"))
}

func decodeItems(items [][]byte, apiVersion, kind string) ([]*object, error) {
	const batch = 512
	objects := make([]*object, len(items))
	var workers errgroup.Group
	workers.SetLimit(runtime.GOMAXPROCS(0))
	for start := 0; start < len(items); start += batch {
		workers.Go(func() error {
			for i := start; i < min(start+batch, len(items)); i++ {
				o := &object{APIVersion: apiVersion, Kind: kind}
				// Other kinds have fields of the same name and another type.
				var misfit *json.UnmarshalTypeError
				if err := json.Unmarshal(items[i], o); o.trim() && err == nil {
					objects[i] = o
				} else if err != nil && (!errors.As(err, &misfit) || o.isCore()) {
					return fmt.Errorf("%s %q: %w", cmp.Or(o.Kind, "item"), o.Metadata.Name, err)
				}
			}
			return nil
		})
	}
	err := workers.Wait()
	return slices.DeleteFunc(objects, func(o *object) bool { return o == nil }), err
}

func (o *object) isCore() bool {
	return o.APIVersion == "v1" && (o.Kind == "Node" || o.Kind == "Pod" || o.Kind == "Service" || o.Kind == "Endpoints") ||
		o.Kind == "EndpointSlice"
}
