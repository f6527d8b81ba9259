//go:build !linux

package slab

func backAtOnce([]byte) {}
