package firewall

import (
	"slices"
	"strings"
	"sync"

	"github.com/tidwall/gjson"
)

// maxNesting bounds the recursion into a rule's JSON. nft's own output stays under ten.
const maxNesting = 24

// namedSet is a set or map of a table. The first rule that uses it tells the types of its key.
type namedSet struct {
	source string
	once   sync.Once
	set    *set
}

// nftObject is what tables, chains, rules and sets have in common.
type nftObject struct{ family, table, chain, name string }

// readNFT splits "nft -j list ruleset" into tables and chains, and leaves each rule as JSON.
func (rs *Ruleset) readNFT(text string) (tables []*table, listed bool) {
	if strings.TrimSpace(text) == "" {
		return nil, false
	}
	_, list, found := strings.Cut(text, `"nftables"`)
	if list = strings.TrimLeft(list, ": \t\r\n"); !found || !strings.HasPrefix(list, "[") {
		rs.noteMissing("the nftables rules are not JSON: save them with nft -j list ruleset")
		return nil, false
	}
	byName := map[[2]string]*table{}
	var current *table
	end := 1
	gjson.Parse(list).ForEach(func(_, item gjson.Result) bool {
		if end = item.Index + len(item.Raw); end >= len(strings.TrimRight(list, " \t\r\n")) {
			return false
		}
		kind, body := splitItem(item.Raw)
		object := readObject(body)
		if kind == "table" {
			object.table = object.name
		}
		if object.table == "" {
			return true
		}
		if current == nil || current.name != object.table || current.family != object.family {
			if current = byName[[2]string{object.family, object.table}]; current == nil {
				current = rs.newNFTTable(object)
				byName[[2]string{object.family, object.table}], tables = current, append(tables, current)
			}
		}
		current.addNFT(kind, object, body)
		return true
	})
	if !strings.HasPrefix(strings.TrimSpace(list[min(end, len(list)):]), "]") {
		rs.noteMissing("nft's output is cut short, so rules may be missing")
		if current != nil {
			current.markTruncated()
		}
	}
	return tables, true
}

// splitItem reads {"kind": body} without a pass over the body, which is most of the file.
func splitItem(item string) (kind string, body gjson.Result) {
	head, rest, _ := strings.Cut(item, ":")
	return strings.Trim(head, "{\" \t\r\n"), gjson.Parse(strings.TrimSuffix(rest, "}"))
}

func readObject(body gjson.Result) (o nftObject) {
	body.ForEach(func(key, v gjson.Result) bool {
		switch key.Str {
		case "family":
			o.family = v.Str
		case "table":
			o.table = v.Str
		case "chain":
			o.chain = v.Str
		case "name":
			o.name = v.Str
		}
		return o.family == "" || o.table == "" || (o.chain == "" && o.name == "")
	})
	return o
}

func (rs *Ruleset) newNFTTable(o nftObject) *table {
	t := rs.newTable(NFTables, o.family, o.table)
	t.sets, t.changingSets = map[string]*namedSet{}, sync.OnceValue(t.findChangingSets)
	return t
}

func (t *table) addNFT(kind string, o nftObject, body gjson.Result) {
	switch kind {
	case "table":
		flags := words(body.Get("flags"))
		t.dormant, t.locked = slices.Contains(flags, "dormant"), slices.Contains(flags, "owner")
	case "rule":
		c := t.chain(o.chain)
		c.source = append(c.source, body.Raw)
	case "set", "map":
		t.sets[o.name] = &namedSet{source: body.Raw}
	case "chain":
		c := t.chain(o.name)
		if !strings.Contains(body.Raw, `"hook"`) {
			return
		}
		if hook := slices.Index(hookNames[:], body.Get("hook").Str); hook >= 0 {
			policy := "accept"
			if given := body.Get("policy"); given.Exists() {
				policy = given.Str
			}
			c.attach(Hook(hook), int(body.Get("prio").Int()), body.Get("type").Str == "nat", policy)
			c.devices = words(body.Get("dev"))
		}
	}
}

// findChangingSets returns the names of the sets that rules add to or delete from.
func (t *table) findChangingSets() map[string]bool {
	names := map[string]bool{}
	for _, c := range t.ordered {
		for _, source := range c.source {
			if !strings.Contains(source, `"elem"`) || !strings.Contains(source, `"@`) {
				continue
			}
			for _, statement := range gjson.Get(source, "expr").Array() {
				if kind, body := soleMember(statement); kind == "set" || kind == "map" {
					names[strings.TrimPrefix(body.Get(kind).Str, "@")] = true
				}
			}
		}
	}
	return names
}

// soleMember returns the key and value of an object that has one member, as nft's statements and expressions do.
func soleMember(object gjson.Result) (key string, value gjson.Result) {
	if object.IsObject() {
		object.ForEach(func(k, v gjson.Result) bool {
			key, value = k.Str, v
			return false
		})
	}
	return key, value
}

// words reads a list of strings, which nft prints bare if there is just one.
func words(list gjson.Result) []string {
	var all []string
	for _, item := range list.Array() {
		all = append(all, item.String())
	}
	return all
}

// tooDeep reports whether JSON nests past maxNesting.
func tooDeep(json string) bool {
	depth, inString := 0, false
	for i := 0; i < len(json) && depth <= maxNesting; i++ {
		switch c := json[i]; {
		case c == '\\':
			i++
		case c == '"':
			inString = !inString
		case inString:
		case c == '{' || c == '[':
			depth++
		case c == '}' || c == ']':
			depth = max(depth-1, 0)
		}
	}
	return depth > maxNesting
}
