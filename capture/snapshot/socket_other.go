//go:build !linux

package snapshot

import (
	"context"
	"errors"
)

type socket int

var errNotLinux = errors.New("this is not Linux")

func openSocket(int) (socket, error)          { return 0, errNotLinux }
func (socket) send([]byte) error              { return errNotLinux }
func (socket) receive([]byte) ([]byte, error) { return nil, errNotLinux }
func (socket) subscribeToNAT() error          { return errNotLinux }
func (socket) await(context.Context)          {}
func (socket) close()                         {}
