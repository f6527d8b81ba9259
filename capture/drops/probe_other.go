//go:build !linux

package drops

import "errors"

type probe struct{}

func attach() (*probe, error)          { return nil, errors.New("this is not Linux") }
func (*probe) drain(func(*event)) bool { return true }
func (*probe) close()                  {}
