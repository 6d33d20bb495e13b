package rabbitmq

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"encoding/binary"
	"io"
	"net"
	"sync/atomic"
)

// A frame is its type, its channel and its payload's size; the payload; and an end mark.
const (
	frameStart      = 1 + 2 + 4
	frameEnd        = 0xCE
	propertiesFrame = 2
)

const (
	// readBuffer saves system calls: the client itself reads 4 KiB at a time.
	readBuffer = 64 << 10
	// maxProperties is twice the largest message that RabbitMQ 4 takes by default.
	maxProperties = 32 << 20
)

// socket is the link as the AMQP client reads it, above any TLS.
//
// The client drops its connection on headers that it cannot decode, and a
// quorum queue deletes a message that is dropped often enough. So each
// message's properties are mended on their way in.
type socket struct {
	net.Conn
	raw      net.Conn     // below TLS, whose own Close first waits to write
	frameMax atomic.Int64 // zero until it is agreed
	in       *bufio.Reader

	properties bytes.Buffer // the frame being read, if it has a message's properties
	passing    int          // what is left of any other frame
}

// openSocket starts TLS on raw, unless secure is nil.
func openSocket(ctx context.Context, raw net.Conn, secure *tls.Config) (*socket, error) {
	s := &socket{Conn: raw, raw: raw}
	if secure != nil {
		client := tls.Client(raw, secure)
		if err := client.HandshakeContext(ctx); err != nil {
			return nil, err
		}
		s.Conn = client
	}
	s.in = bufio.NewReaderSize(s.Conn, readBuffer)
	return s, nil
}

// Read closes the socket when it fails, as on missed heartbeats. The client
// would first wait for any blocked write, which only closing ends.
func (s *socket) Read(p []byte) (int, error) {
	n, err := s.read(p)
	if err != nil {
		_ = s.raw.Close()
	}
	return n, err
}

func (s *socket) read(p []byte) (int, error) {
	if s.passing == 0 && s.properties.Len() == 0 {
		if err := s.nextFrame(); err != nil {
			return 0, err
		}
	}
	if s.properties.Len() > 0 {
		return s.properties.Read(p)
	}
	n, err := s.in.Read(p[:min(len(p), s.passing)])
	s.passing -= n
	return n, err
}

func (s *socket) nextFrame() error {
	start, err := s.in.Peek(frameStart)
	if err != nil {
		return err
	}
	size := frameStart + int(min(binary.BigEndian.Uint32(start[3:]), 1<<30)) + 1
	if start[0] != propertiesFrame || size > maxProperties {
		s.passing = size
		return nil
	}

	if s.properties.Cap() > readBuffer {
		s.properties = bytes.Buffer{}
	}
	s.properties.Grow(size)
	frame := s.properties.AvailableBuffer()[:size]
	if _, err := io.ReadFull(s.in, frame); err != nil {
		return err
	}
	s.properties.Write(mend(frame, int(s.frameMax.Load())))
	return nil
}
