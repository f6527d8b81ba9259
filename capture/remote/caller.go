package remote

import (
	"os"
	"os/user"
	"strconv"

	"synpath/capture/stream"
)

// caller returns who started synpath, which under sudo is not root.
func caller() *stream.User {
	uid, noUID := strconv.ParseUint(os.Getenv("SUDO_UID"), 10, 32)
	gid, noGID := strconv.ParseUint(os.Getenv("SUDO_GID"), 10, 32)
	if os.Geteuid() != 0 || noUID != nil || noGID != nil {
		return &stream.User{UID: uint32(os.Getuid()), GID: uint32(os.Getgid())}
	}
	who := &stream.User{UID: uint32(uid), GID: uint32(gid)}
	account, err := user.LookupId(os.Getenv("SUDO_UID"))
	if err != nil { // a build without cgo knows only /etc/passwd
		return who
	}
	who.Env = map[string]string{"HOME": account.HomeDir, "USER": account.Username, "LOGNAME": account.Username}
	groups, _ := account.GroupIds() // without them, the command has only fewer rights
	for _, group := range groups {
		if id, err := strconv.ParseUint(group, 10, 32); err == nil {
			who.Groups = append(who.Groups, uint32(id))
		}
	}
	return who
}
