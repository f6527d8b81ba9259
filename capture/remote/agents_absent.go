//go:build !agents

package remote

import "embed"

// embedded is empty: only `make` builds the agents.
var embedded embed.FS
