//go:build !linux

package lab

import (
	"errors"
	"os/exec"
)

func isolate(cmd *exec.Cmd) *exec.Cmd { return cmd }

func ownSession(*exec.Cmd) {}

func inNamespaces([]string, func() error) error { return errors.ErrUnsupported }
