//go:build !linux

package capture

func preferHugePages([]Sighting) {}
