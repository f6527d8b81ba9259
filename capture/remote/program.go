package remote

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"io/fs"
	"os"
	"runtime"
	"strings"
	"sync"

	"github.com/klauspost/compress/gzip"
)

// AgentCommand is the hidden command by which synpath serves as an agent itself.
const AgentCommand = "agent"

const selfNotice = "this build has no agents (`make` adds them), so it uploaded itself, which is slower; " +
	"a host where it cannot run is captured with tcpdump"

// program is an agent, ready to upload.
type program struct {
	plain, gzipped []byte // gzipped may be nil
	hash           string
	isSelf         bool
}

// programs holds a func() (*program, error) for each architecture, so that each is unpacked once.
var programs sync.Map

// programFor returns the agent for a platform as uname -sm prints it.
func programFor(platform string) (*program, error) {
	system, machine, _ := strings.Cut(platform, " ")
	arch := goArch(machine)
	if system != "Linux" {
		return nil, noAgentError("there is no agent for " + platform)
	}
	load, _ := programs.LoadOrStore(arch, sync.OnceValues(func() (*program, error) { return loadProgram(arch) }))
	return load.(func() (*program, error))()
}

func goArch(machine string) string {
	switch {
	case machine == "x86_64":
		return "amd64"
	case machine == "aarch64":
		return "arm64"
	case strings.HasPrefix(machine, "armv"):
		return "arm"
	}
	return machine
}

func loadProgram(arch string) (p *program, err error) {
	p = &program{}
	p.gzipped, err = fs.ReadFile(embedded, "agents/linux-"+arch+".gz")
	switch {
	case err == nil:
		var unpacked io.Reader
		if unpacked, err = gzip.NewReader(bytes.NewReader(p.gzipped)); err == nil {
			p.plain, err = io.ReadAll(unpacked)
		}
	case runtime.GOOS == "linux" && arch == runtime.GOARCH:
		p.isSelf = true
		p.plain, err = os.ReadFile("/proc/self/exe")
	default:
		return nil, noAgentError("this build has no agent for linux/" + arch)
	}
	p.hash = fmt.Sprintf("%x", sha256.Sum256(p.plain))
	return p, err
}
