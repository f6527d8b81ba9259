package launch

import (
	"cmp"
	"fmt"
	"strings"
	"testing"
)

func TestParseExec(t *testing.T) {
	for line, want := range map[string]string{
		"docker exec app curl -n x http://db":                             "app",
		"/usr/bin/docker -H unix:///x --config c exec -it -u root app sh": "app",
		"docker container exec -e A=b --workdir=/ -w /tmp app ls":         "app",
		"docker compose -f a.yml -p shop exec -T web curl exec":           "web (compose)",
		"docker-compose exec web sh":                                      "web (compose)",
		"nerdctl -n prod exec app sh":                                     "app in prod",
		"ctr tasks exec --exec-id 1 app sh":                               "app",
		"docker run --rm busybox true":                                    "",
		"kubectl exec web -n shop -c main -- curl -n other":               "web in shop",
		"kubectl --context a --namespace=shop exec -it deploy/web -- sh":  "deploy/web in shop",
		"kubectl -nshop exec web -- sh":                                   "web in shop",
		"kubectl get pods exec":                                           "none",
		"kubectl run web --image x":                                       "none",
		"docker ps":                                                       "none",
		"docker exec":                                                     "none",
		"curl exec app":                                                   "none",
	} {
		got := "none"
		if e := ParseExec(strings.Fields(line)); e != nil {
			if got = e.Target; e.Compose {
				got += " (compose)"
			}
			if namespace := cmp.Or(e.Options["n"], e.Options["namespace"]); namespace != "" {
				got += fmt.Sprint(" in ", namespace)
			}
		}
		if got != want {
			t.Errorf("%s: got %q, want %q", line, got, want)
		}
	}
}
