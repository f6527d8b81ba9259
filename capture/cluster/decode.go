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

var usedFields = sync.OnceValue(func() fieldTree { return fieldsOf(reflect.TypeFor[object]()) })

// decodeObjects returns the objects of use in a run of JSON objects and lists.
func decodeObjects(data []byte) (objects []*object, err error) {
	if len(data) > 0 && data[0] >= 0x80 { // Only text with a byte order mark needs a copy.
		if data, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), data); err != nil {
			return nil, err
		}
	}
	f := &fieldFilter{data: data}
	if f.peek() == 0 {
		return nil, errors.New("it is empty")
	}
	for f.peek() != 0 {
		more, err := f.document()
		if err != nil {
			return nil, err
		}
		objects = append(objects, more...)
	}
	return objects, nil
}

// document reads one object, or one list.
func (f *fieldFilter) document() ([]*object, error) {
	var items [][]byte
	f.out = nil
	f.copyObject(usedFields(), func(key []byte) {
		if string(key) != "items" || f.peek() != '[' {
			f.skip()
			return
		}
		outer := f.out
		f.out = nil
		f.sequence('[', ']', func() {
			f.out = f.out[:0]
			f.copy(usedFields())
			items = append(items, slices.Clone(f.out))
		})
		f.out = outer
	})
	if f.err != nil {
		return nil, f.err
	}
	var head struct{ APIVersion, Kind string }
	if err := json.Unmarshal(f.out, &head); err != nil {
		return nil, err
	}
	switch {
	case items == nil && head.Kind == "":
		return nil, errors.New("it holds no Kubernetes object")
	case items == nil:
		items = [][]byte{f.out}
	case head.Kind == "List":
		head.APIVersion = ""
	}
	// The API server leaves the kind out of a list's items.
	return decodeItems(items, head.APIVersion, strings.TrimSuffix(head.Kind, "List"))
}

func decodeItems(items [][]byte, apiVersion, kind string) ([]*object, error) {
	const batch = 512 // objects for one goroutine: enough to hide the cost of starting it
	objects := make([]*object, len(items))
	var workers errgroup.Group
	workers.SetLimit(runtime.GOMAXPROCS(0))
	for start := 0; start < len(items); start += batch {
		workers.Go(func() error {
			for i := start; i < min(start+batch, len(items)); i++ {
				o := &object{APIVersion: apiVersion, Kind: kind}
				// Other kinds have fields of the same name and another type.
				var wrongType *json.UnmarshalTypeError
				if err := json.Unmarshal(items[i], o); o.dropUnused() && err == nil {
					objects[i] = o
				} else if err != nil && (!errors.As(err, &wrongType) || o.isCore()) {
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
	return o.Kind == "EndpointSlice" || o.APIVersion == "networking.k8s.io/v1" && o.Kind == "NetworkPolicy" ||
		o.APIVersion == "v1" && slices.Contains([]string{"Node", "Pod", "Service", "Endpoints"}, o.Kind)
}
