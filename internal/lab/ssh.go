package lab

import (
	"fmt"
	"os"
	"path/filepath"
)

// The accounts that SSH adds to a host. Root may log in too.
const (
	UserSudo     = "ops"     // sudo asks for no password; `ssh HOST` logs in as this user
	UserPassword = "careful" // sudo asks for SudoPassword
	UserPlain    = "guest"   // may not use sudo

	SudoPassword = "open sesame"
	passwordHash = "$6$synpathlab$3uu3AnNgwQ/FhpdQN9V6.HnGncGPGAdGL95UxxsAIaq1RYn3dv1N2lSSSR1.9NdcMUkPUgUKUHtzmTwo69gzF0"
)

const startSSHD = `
id=61000
for user in ` + UserSudo + " " + UserPassword + " " + UserPlain + `; do
	id=$((id + 1))
	sed -i "/^$user:/d" /etc/passwd /etc/group /etc/shadow
	echo "$user:x:$id:$id::/home/$user:/bin/bash" >>/etc/passwd
	echo "$user:x:$id:" >>/etc/group
	echo "$user:"'` + passwordHash + `:20000::::::' >>/etc/shadow
	install -d -o $id -g $id /home/$user
done
sed -i 's/^root:[^:]*/root:*/' /etc/shadow
printf '%s\n' '` + UserSudo + ` ALL=(ALL) NOPASSWD:ALL' '` + UserPassword + ` ALL=(ALL) ALL' >/etc/sudoers.d/lab
cp ssh-key.pub /etc/ssh/authorized_keys
printf '%s\n' "HostKey $PWD/ssh-key" 'AuthorizedKeysFile /etc/ssh/authorized_keys' 'UsePAM no' \
	'PasswordAuthentication no' 'PermitRootLogin prohibit-password' 'PidFile none' >/etc/ssh/sshd_config
mkdir -p /run/sshd
exec "$(command -v sshd)" -D -e`

// SSH starts a real sshd on each host, and sets up h so that `ssh NAME` and `ssh USER@NAME` log in, at the host's IP,
// with no questions asked. The client's settings are in /etc/ssh/ssh_config and /etc/ssh/ssh_known_hosts on h.
func (h *Host) SSH(hosts ...*Host) {
	l := h.lab
	l.t.Helper()
	RequireTools(l.t, "ssh", "sshd", "ssh-keygen", "sudo")
	// One key, made for this lab, is both the user's and the hosts'.
	key := filepath.Join(l.Dir, "ssh-key")
	h.Sh(`[ -e ssh-key ] || ssh-keygen -q -t ed25519 -N '' -C lab -f ssh-key
		[ -e /run/lab/etc/ssh/ssh_config ] || { : >/etc/ssh/ssh_config; : >/etc/ssh/ssh_known_hosts; }`)
	public, err := os.ReadFile(key + ".pub")
	l.check(err)

	var config, known string
	var daemons []*Process
	for _, host := range hosts {
		if _, err := os.Stat(host.Path("/run/sshd")); err != nil {
			daemons = append(daemons, host.Start("bash", "-ec", startSSHD))
		}
		// The default key exchange costs several times the CPU, which adds up over many hosts.
		config += fmt.Sprintf("Host %s %s\n HostName %[2]s\n User %s\n IdentityFile %s\n KexAlgorithms curve25519-sha256\n",
			host.Name, host.IP, UserSudo, key)
		known += host.IP + " " + string(public)
	}
	h.Feed(config, "tee", "-a", "/etc/ssh/ssh_config")
	h.Feed(known, "tee", "-a", "/etc/ssh/ssh_known_hosts")
	for _, daemon := range daemons {
		daemon.Await("Server listening")
	}
}
