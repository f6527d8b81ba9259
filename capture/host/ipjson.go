package host

import (
	"encoding/json"
	"errors"
	"io"
	"strings"
)

// parseList reads the arrays that one or more runs of ip -j printed, and converts each element.
func parseList[From, To any](text string, convert func(*From) (To, error)) ([]To, error) {
	all := []To{}
	decoder := json.NewDecoder(strings.NewReader(text))
	for {
		var list []From
		var misfit *json.UnmarshalTypeError
		switch err := decoder.Decode(&list); {
		case errors.Is(err, io.EOF):
			return all, nil
		case errors.Is(err, io.ErrUnexpectedEOF):
			return nil, errors.New("it is cut short")
		case errors.As(err, &misfit):
			return nil, errors.New("it is JSON of another shape")
		case err != nil:
			return nil, err
		}
		for i := range list {
			converted, err := convert(&list[i])
			if err != nil {
				return nil, err
			}
			all = append(all, converted)
		}
	}
}

// scalar is a JSON value as text, since its type differs between link kinds and versions of ip. Of a repeated key the
// first counts: ip prints a route's encapsulation, which has its own "dst", inside the route's object.
type scalar string

func (s *scalar) UnmarshalJSON(raw []byte) error {
	switch {
	case *s != "":
	case raw[0] == '"':
		return json.Unmarshal(raw, (*string)(s))
	default:
		*s = scalar(raw)
	}
	return nil
}

func (s scalar) on() bool { return s == "true" || s == "1" }

func (s scalar) number() uint32 {
	n, _ := parseUint[uint32](string(s), 0)
	return n
}

func (s scalar) scope() Scope {
	switch s {
	case "site":
		return ScopeSite
	case "link":
		return ScopeLink
	case "host":
		return ScopeHost
	}
	return Scope(s.number())
}
