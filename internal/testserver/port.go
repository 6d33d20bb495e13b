package testserver

import (
	"math/rand/v2"
	"net"
	"strconv"
)

// FreePort returns a loopback port that nothing listens on. It lies below the
// range that the kernel hands to outgoing connections, so a server that
// restarts finds it still free.
func FreePort() int {
	for range 1000 {
		port := 10000 + rand.IntN(22000)
		if listener, err := net.Listen("tcp", Addr(port)); err == nil {
			_ = listener.Close()
			return port
		}
	}
	panic("testserver: no free loopback port")
}

// Addr returns the loopback address with the given port.
func Addr(port int) string { return "127.0.0.1:" + strconv.Itoa(port) }
