// Command synpath-agent is the static program that synpath uploads to each host, and runs there for one capture.
package main

import (
	"os"

	"synpath/capture/agent"
)

func main() { os.Exit(agent.Main(os.Args[1:])) }
