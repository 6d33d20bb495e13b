package testserver

import (
	"bytes"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// Proxy is a loopback TCP proxy that injects network faults.
type Proxy struct {
	listener net.Listener
	target   string
	delay    atomic.Int64
	refusing atomic.Bool
	running  sync.WaitGroup

	mu    sync.Mutex
	links map[*link]struct{} // nil once closed
}

type link struct {
	client, server            net.Conn
	dropRequests, dropReplies atomic.Bool
}

// NewProxy starts a proxy to target, a host and port.
func NewProxy(target string) (*Proxy, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	p := &Proxy{listener: listener, target: target, links: map[*link]struct{}{}}
	p.running.Go(p.accept)
	return p, nil
}

// Addr returns the host and port to connect to.
func (p *Proxy) Addr() string { return p.listener.Addr().String() }

// SetLatency adds rtt to every round trip, without limiting bandwidth.
func (p *Proxy) SetLatency(rtt time.Duration) { p.delay.Store(int64(rtt / 2)) }

// Refuse sets whether new connections are closed at once.
func (p *Proxy) Refuse(refuse bool) { p.refusing.Store(refuse) }

// Cut closes every open connection.
func (p *Proxy) Cut() { p.each((*link).close) }

// Stall makes every open connection carry nothing more, though it stays open.
func (p *Proxy) Stall() {
	p.each(func(l *link) {
		l.dropRequests.Store(true)
		l.dropReplies.Store(true)
	})
}

// LoseReplies lets the server act on every open connection, but not be heard.
func (p *Proxy) LoseReplies() { p.each(func(l *link) { l.dropReplies.Store(true) }) }

// Connections counts the open connections.
func (p *Proxy) Connections() (n int) {
	p.each(func(*link) { n++ })
	return n
}

// Close stops the proxy and waits for its goroutines.
func (p *Proxy) Close() {
	_ = p.listener.Close()
	p.mu.Lock()
	for l := range p.links {
		l.close()
	}
	p.links = nil
	p.mu.Unlock()
	p.running.Wait()
}

func (p *Proxy) each(f func(*link)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for l := range p.links {
		f(l)
	}
}

func (p *Proxy) accept() {
	for {
		client, err := p.listener.Accept()
		if err != nil {
			return
		}
		p.running.Go(func() { p.serve(client) })
	}
}

func (p *Proxy) serve(client net.Conn) {
	defer client.Close()
	if p.refusing.Load() {
		return
	}
	server, err := net.DialTimeout("tcp", p.target, 5*time.Second)
	if err != nil {
		return
	}
	l := &link{client: client, server: server}
	p.mu.Lock()
	if p.links == nil {
		l.close()
	} else {
		p.links[l] = struct{}{}
	}
	p.mu.Unlock()

	p.running.Go(func() { p.relay(l, server, client, &l.dropRequests) })
	p.relay(l, client, server, &l.dropReplies)

	p.mu.Lock()
	delete(p.links, l)
	p.mu.Unlock()
}

// relay copies one direction. Reading runs ahead of writing, so that latency
// delays each chunk without holding up the next.
func (p *Proxy) relay(l *link, to, from net.Conn, drop *atomic.Bool) {
	type chunk struct {
		data []byte
		due  time.Time
	}
	chunks := make(chan chunk, 1024)
	p.running.Go(func() {
		defer close(chunks)
		buf := make([]byte, 64<<10)
		for {
			n, err := from.Read(buf)
			if err != nil {
				return
			}
			if !drop.Load() {
				chunks <- chunk{bytes.Clone(buf[:n]), time.Now().Add(time.Duration(p.delay.Load()))}
			}
		}
	})
	for c := range chunks {
		time.Sleep(time.Until(c.due))
		if _, err := to.Write(c.data); err != nil {
			l.close()
		}
	}
	l.close()
}

func (l *link) close() {
	_ = l.client.Close()
	_ = l.server.Close()
}
