//go:build agents

package remote

import "embed"

//go:embed agents/linux-*.gz
var embedded embed.FS
