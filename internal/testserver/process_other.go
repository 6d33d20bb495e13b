//go:build !linux

package testserver

import "syscall"

// Only Linux can end a child when its parent dies.
func dieWithParent(*syscall.SysProcAttr) {}
