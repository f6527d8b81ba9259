package capture

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
)

func TestHarmlessArgs(t *testing.T) {
	for typed, want := range map[string]string{
		"curl|-s|http://10.0.0.1:8080/":                             "curl -s http://10.0.0.1:8080/",
		"curl|-H|Authorization: Bearer WORD|https://bob:WORD@web/x": "curl -H … https://web/…",
		"curl|-u|admin:1234|http://[fd00::1]:80?token=WORD":         "curl -u … http://[fd00::1]:80/…",
		"curl|http://bob:123/WORD@web":                              "curl …",
		"mysql|-pWORD|--password=WORD|-h|10.0.0.1":                  "mysql … -h 10.0.0.1",
		"sqlcmd|sqlserver://db;password=WORD":                       "sqlcmd …",
		"sh|-c|curl http://web/?WORD":                               "sh -c …",
		"env|TOKEN=WORD|dig|@10.0.0.53":                             "env … @10.0.0.53",
		"http://bob:WORD@web/WORD":                                  "http://web/…",
		"curl -u bob:WORD web":                                      "…",
		"web:80":                                                    "web:80",
	} {
		got := HarmlessArgs(strings.Split(typed, "|"))
		if strings.Join(got, " ") != want || !slices.Equal(HarmlessArgs(got), got) {
			t.Errorf("%s: got %q, then %q", typed, got, HarmlessArgs(got))
		}
	}
}

func TestOldFolderLosesItsSecretsWhenRead(t *testing.T) {
	const saved = `{"format": 1, "reach": {"flags": ["--via", "sshpass -p WORD ssh {host}"]},
		"command": {"args": ["curl", "WORD"]}`
	for ending, hidden := range map[string]bool{"}": true, `, "keep_args": true}`: false} {
		var run Run
		if err := json.Unmarshal([]byte(saved+ending), &run); err != nil {
			t.Fatal(err)
		}
		again, _ := json.Marshal(run)
		if strings.Contains(string(again), "WORD") == hidden || run.Command.ArgsOmitted != hidden ||
			run.Reach.ViaOmitted != hidden {
			t.Errorf("got %s", again)
		}
	}
}

func TestInterruptedCommandHasNotFailed(t *testing.T) {
	for _, test := range []struct {
		command Command
		failed  bool
	}{
		{Command{Exits: []int{130}}, true},
		{Command{Exits: []int{0, 130}, Interrupted: true}, false},
		{Command{Exits: []int{7, 130}, Interrupted: true}, true},
		{Command{Exits: []int{130}, Interrupted: true, Sockets: []Socket{{Proto: "tcp", Unseen: true}}}, true},
	} {
		if test.command.Failed() != test.failed {
			t.Errorf("%+v: want failed = %v", test.command, test.failed)
		}
	}
}
