package testserver

import (
	"bytes"
	"errors"
	"io"
	"net"
	"os"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/drover/drover/internal/testkit"
)

// echoProxy returns a proxy to an echo server, and the bytes that server has read.
func echoProxy(t *testing.T) (*Proxy, *atomic.Int64) {
	t.Cleanup(func() { goleak.VerifyNone(t) })
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	testkit.Must(t, err)
	t.Cleanup(func() { listener.Close() })
	heard := new(atomic.Int64)
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() {
				defer conn.Close()
				buf := make([]byte, 4096)
				for n, err := conn.Read(buf); err == nil; n, err = conn.Read(buf) {
					heard.Add(int64(n))
					_, _ = conn.Write(buf[:n])
				}
			}()
		}
	}()
	p, err := NewProxy(listener.Addr().String())
	testkit.Must(t, err)
	t.Cleanup(p.Close)
	return p, heard
}

func dialProxy(t *testing.T, p *Proxy) net.Conn {
	conn, err := net.Dial("tcp", p.Addr())
	testkit.Must(t, err)
	t.Cleanup(func() { conn.Close() })
	return conn
}

func echo(conn net.Conn, data []byte, wait time.Duration) error {
	_ = conn.SetReadDeadline(time.Now().Add(wait))
	go func() { _, _ = conn.Write(data) }() // a failure shows in the read
	got := make([]byte, len(data))
	if _, err := io.ReadFull(conn, got); err != nil {
		return err
	}
	if !bytes.Equal(got, data) {
		return errors.New("the echo differs")
	}
	return nil
}

// working returns a connection that has carried one byte each way.
func working(t *testing.T, p *Proxy) net.Conn {
	t.Helper()
	conn := dialProxy(t, p)
	testkit.Must(t, echo(conn, []byte{1}, time.Minute))
	return conn
}

func wantClosed(t *testing.T, conn net.Conn) {
	t.Helper()
	if err := echo(conn, []byte{1}, time.Minute); err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("got %v, want a closed connection", err)
	}
}

func TestProxyDelaysAndKeepsEveryByte(t *testing.T) {
	p, _ := echoProxy(t)
	const rtt = 100 * time.Millisecond
	p.SetLatency(rtt)
	start := time.Now()
	if err := echo(dialProxy(t, p), bytes.Repeat([]byte("0123456"), 1<<17), time.Minute); err != nil || time.Since(start) < rtt {
		t.Errorf("got %v after %v", err, time.Since(start))
	}
}

func TestProxyCutRefuseAndClose(t *testing.T) {
	p, _ := echoProxy(t)
	conn := working(t, p)
	p.Refuse(true)
	wantClosed(t, dialProxy(t, p))
	testkit.Eventually(t, "one connection is open", func() bool { return p.Connections() == 1 })

	p.Cut()
	wantClosed(t, conn)
	testkit.Eventually(t, "none is open", func() bool { return p.Connections() == 0 })

	p.Refuse(false)
	conn = working(t, p)
	p.Close()
	wantClosed(t, conn)
}

func TestProxySilences(t *testing.T) {
	for name, c := range map[string]struct {
		fault func(*Proxy)
		heard int64
	}{"Stall": {(*Proxy).Stall, 2}, "LoseReplies": {(*Proxy).LoseReplies, 3}} {
		t.Run(name, func(t *testing.T) {
			p, heard := echoProxy(t)
			conn := working(t, p)
			c.fault(p)
			if err := echo(conn, []byte{1}, 100*time.Millisecond); !errors.Is(err, os.ErrDeadlineExceeded) {
				t.Errorf("got %v, want silence", err)
			}
			working(t, p)
			testkit.Eventually(t, "the server has heard what it should", func() bool { return heard.Load() == c.heard })
		})
	}
}
