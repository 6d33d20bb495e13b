package rabbitmq

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"io"
	"math/rand/v2"
	"net"
	"slices"
	"testing"
	"testing/iotest"
)

func frameOf(kind byte, payload []byte) []byte {
	return slices.Concat([]byte{kind, 0, 1}, sized(payload), []byte{frameEnd})
}

func readThroughSocket(t *testing.T, stream io.Reader) []byte {
	t.Helper()
	raw, _ := net.Pipe()
	got, err := io.ReadAll(&socket{raw: raw, in: bufio.NewReader(stream)})
	if err != nil {
		t.Fatal(err)
	}
	return got
}

// Properties made of table-like noise never panic, nor move the frames around them.
func TestSocketKeepsFramesInStep(t *testing.T) {
	for seed := range uint64(2000) {
		random := rand.New(rand.NewPCG(seed, 0))
		noise := make([]byte, random.IntN(60))
		for i := range noise {
			const likely = "\x00\x00\x00\x00\x00\x01\x02\x05FAStVx\xff"
			noise[i] = likely[random.IntN(len(likely))]
		}
		properties := slices.Concat(make([]byte, 12), binary.BigEndian.AppendUint16(nil, uint16(random.Uint32())), sized(noise))
		properties = properties[:len(properties)-random.IntN(2)*random.IntN(len(properties))]
		stream := slices.Concat(frameOf(1, noise), frameOf(propertiesFrame, properties), frameOf(bodyFrame, noise), frameOf(8, nil))

		if got := readThroughSocket(t, iotest.OneByteReader(bytes.NewReader(stream))); !bytes.Equal(got, stream) {
			t.Fatalf("seed %d: %x became %x", seed, stream, got)
		}
	}
}

func TestSocketSplitsLargeBodyFrames(t *testing.T) {
	for _, size := range []int{readBuffer, readBuffer + 1, 2 * readBuffer, 3*readBuffer - 8} {
		body := make([]byte, size)
		_, _ = rand.NewChaCha8([32]byte{}).Read(body)
		var want []byte
		for piece := range slices.Chunk(body, readBuffer) {
			want = append(want, frameOf(bodyFrame, piece)...)
		}
		next := frameOf(1, []byte("next"))
		got := readThroughSocket(t, bytes.NewReader(append(frameOf(bodyFrame, body), next...)))
		if !bytes.Equal(got, append(want, next...)) {
			t.Errorf("a body of %d bytes did not arrive whole, in frames of %d", size, readBuffer)
		}
	}
}
