package testserver

import (
	"math/rand/v2"
	"net"
	"strconv"
	"sync"
	"syscall"
)

var issued sync.Map // a server may not have bound its port yet

// FreePort returns a loopback port that nothing listens on. It lies below the
// range that the kernel hands to outgoing connections, so a server that
// restarts finds it still free.
func FreePort() int {
	// A child forked meanwhile would keep the trial listener open until its exec.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	for range 1000 {
		port := 10000 + rand.IntN(22000)
		if _, taken := issued.LoadOrStore(port, true); taken {
			continue
		}
		if listener, err := net.Listen("tcp", Addr(port)); err == nil {
			_ = listener.Close()
			return port
		}
	}
	panic("testserver: no free loopback port")
}

// Addr returns the loopback address with the given port.
func Addr(port int) string { return "127.0.0.1:" + strconv.Itoa(port) }
