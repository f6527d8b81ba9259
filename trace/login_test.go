package trace_test

import (
	"strings"
	"testing"

	"synpath/internal/lab"
)

// configureSSH puts settings ahead of the workstation's others.
func (s *site) configureSSH(settings string) {
	s.admin.WriteFile("/etc/ssh/ssh_config", settings+"\nHost *\n"+s.admin.Sh("cat /etc/ssh/ssh_config"), 0o644)
}

func TestEverydaySSHSettingsAreHarmless(t *testing.T) {
	s := newSite(t)
	installKubectl(s.client)
	s.configureSSH(`ControlMaster auto
		ControlPath /run/mux-%C
		RemoteCommand tmux attach
		RequestTTY force
		PermitLocalCommand yes
		LocalCommand touch /run/local-command
		LocalForward 1 localhost:1
		RemoteForward 22 localhost:1
		ExitOnForwardFailure yes
		IgnoreUnknown UseKeychain,SessionType,StdinNull,ForkAfterAuthentication
		UseKeychain yes
		SessionType none
		StdinNull yes
		ForkAfterAuthentication yes
		LogLevel DEBUG`)
	s.ended(s.trace("--kube-host", "client", "curl", "-s", "http://10.0.2.2"), 0, "capturing on client, router, server;")
	s.contains(s.read("client/ip-addr.json"), "10.0.1.2")
	s.admin.Sh("[ ! -e /run/local-command ]")
	s.wantNothingLeft()
}

func TestNoLoginFailsOnAJumpHostThatTakesPasswords(t *testing.T) {
	s := newSite(t, "script")
	s.router.Sh(`"$(command -v sshd)" -o Port=2222 -o PasswordAuthentication=yes -o PubkeyAuthentication=no -E /run/jump.log`)
	s.configureSSH("Host client server\n ProxyJump jump\nHost jump\n HostName 192.168.0.3\n Port 2222\n" +
		" HostKeyAlias 192.168.0.3\n" +
		" User " + lab.UserPassword + "\n ControlMaster auto\n ControlPath /run/mux-%C")

	s.ended(s.admin.Run("synpath", "doctor", "--hosts", "client,server"), 2, "no terminal to ask on")

	doctor, keyboard := s.onTerminal("synpath doctor --login-timeout 5s --hosts client,server -o json")
	for asked := 1; asked <= 2; asked++ {
		lab.Eventually(t, "a question", func() bool { return strings.Count(doctor.Output(), "password:") == asked })
		s.admin.Await(`stty -a -F "$(cat /run/tty)" | grep -qw -- -echo`)
		_, _ = keyboard.WriteString(lab.SudoPassword + "\n")
	}
	if result := s.reported(doctor.Wait()); strings.Contains(result.Stdout, "not read") {
		t.Error("a host was lost")
	}
	if log := s.router.Sh("cat /run/jump.log"); strings.Contains(log, "Failed") || strings.Count(log, "Accepted password") != 2 {
		t.Errorf("the jump host's log:\n%s", log)
	}
	s.wantNothingLeft()
}

func TestSecretArgumentsAreKeptOnlyIfAsked(t *testing.T) {
	s := newSite(t)
	command := []string{"curl", "-s", "-H", "Authorization: hush-hush", "http://bob:hush-hush@10.0.2.2/?hush-hush"}
	if result := s.ended(s.trace(command...), 0, "http://10.0.2.2/"); strings.Contains(result.Stdout, "hush-hush") {
		t.Error("the report holds a secret")
	}
	s.wantPrivate("hush-hush")
	s.saved += "-kept"
	s.ended(s.trace(append([]string{"--keep-args"}, command...)...), 0, "Authorization: hush-hush")
}
