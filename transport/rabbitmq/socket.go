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
	bodyFrame       = 3
)

const (
	// readBuffer saves system calls: the client itself reads 4 KiB at a time.
	readBuffer = 64 << 10
	// maxMessage is twice the largest message that RabbitMQ 4 takes by default.
	maxMessage = 32 << 20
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

	// The client is given what is ready, and then passing bytes as they come.
	ready   bytes.Buffer
	passing int
	// unsplit is how much of a body frame comes after that, on channel.
	unsplit int
	channel [2]byte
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
	if s.ready.Len() == 0 && s.passing == 0 {
		if err := s.advance(); err != nil {
			return 0, err
		}
	}
	if s.ready.Len() > 0 {
		return s.ready.Read(p)
	}
	n, err := s.in.Read(p[:min(len(p), s.passing)])
	s.passing -= n
	return n, err
}

// advance starts on the next frame that the client will see.
func (s *socket) advance() error {
	if s.unsplit > 0 {
		s.ready.WriteByte(frameEnd)
		s.split()
		return nil
	}
	start, err := s.in.Peek(frameStart)
	if err != nil {
		return err
	}
	size := int(min(binary.BigEndian.Uint32(start[3:]), 1<<30))
	switch {
	case start[0] == propertiesFrame && size <= maxMessage:
		return s.readProperties(frameStart + size + 1)
	case start[0] == bodyFrame && size > readBuffer:
		s.unsplit, s.channel = size, [2]byte(start[1:])
		s.split()
		_, err = s.in.Discard(frameStart)
	default:
		s.passing = frameStart + size + 1
	}
	return err
}

func (s *socket) readProperties(size int) error {
	if s.ready.Cap() > readBuffer {
		s.ready = bytes.Buffer{}
	}
	s.ready.Grow(size)
	frame := s.ready.AvailableBuffer()[:size]
	if _, err := io.ReadFull(s.in, frame); err != nil {
		return err
	}
	s.ready.Write(mend(frame, int(s.frameMax.Load())))
	return nil
}

// split makes a frame of the next piece of a body. The client reads a frame
// into a buffer that starts at 64 KiB, and copies it each time that grows.
func (s *socket) split() {
	s.passing = min(s.unsplit, readBuffer)
	s.ready.Write(binary.BigEndian.AppendUint32([]byte{bodyFrame, s.channel[0], s.channel[1]}, uint32(s.passing)))
	if s.unsplit -= s.passing; s.unsplit == 0 {
		s.passing++ // the broker's own end mark
	}
}
