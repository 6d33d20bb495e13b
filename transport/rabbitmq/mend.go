package rabbitmq

import (
	"encoding/binary"
	"iter"
	"slices"
	"strconv"

	"github.com/drover/drover/transport"
)

// headerDropped counts the headers that were left out for want of room. It is a stored format.
const headerDropped = transport.HeaderPrefix + "dropped-headers"

// The client decodes no table or array that is deeper or longer than this.
const (
	maxDepth   = 32
	maxEntries = 8192
)

// mend returns a frame of properties in a form that the client can decode. A
// header that is too deep or too long becomes the bytes that encode it. If
// there are too many, or they overflow the frame, those with no room are left out.
func mend(frame []byte, frameMax int) []byte {
	before, table, after := cutHeaders(frame)
	count := 0
	for _, value := range entries(table, true) {
		if count++; !decodable(value, 1) {
			value[0] = 'x' // tables, arrays and bytes all start with their size
		}
	}
	if frameMax == 0 {
		frameMax = maxMessage
	}
	if count <= maxEntries && len(frame) <= frameMax || count == 0 {
		return frame
	}

	// What is kept must also fit in a copy.
	kept := thin(table, frameMax-len(before)-len(after)-min(2*deathRoom, frameMax/4))
	frame = slices.Concat(before, sized(kept), after)
	binary.BigEndian.PutUint32(frame[3:], uint32(len(frame)-frameStart-1))
	return frame
}

// thin returns the entries that fit in room, and one that counts the rest. The
// broker's and Drover's own come first, since they keep the message from being deleted.
func thin(table []byte, room int) (kept []byte) {
	count, dropped := 0, 0
	for _, producers := range []bool{false, true} {
		for entry, value := range entries(table, true) {
			switch name := entry[1 : len(entry)-len(value)]; {
			case producerHeader(string(name)) != producers:
			case count < maxEntries/2 && len(kept)+len(entry) <= room:
				kept, count = append(kept, entry...), count+1
			default:
				dropped++
			}
		}
	}
	name := append([]byte{byte(len(headerDropped))}, headerDropped...)
	return slices.Concat(kept, name, []byte{'S'}, sized([]byte(strconv.Itoa(dropped))))
}

func sized(b []byte) []byte {
	return append(binary.BigEndian.AppendUint32(nil, uint32(len(b))), b...)
}

// cutHeaders returns a frame's table of headers, and what comes before and
// after it and its size. The table is empty if there is none.
func cutHeaders(frame []byte) (before, table, after []byte) {
	const (
		flagsAt                          = frameStart + 2 + 2 + 8 // past the class, the weight and the body's size
		hasType, hasEncoding, hasHeaders = 0x80, 0x40, 0x20
	)
	at := flagsAt + 2
	if len(frame) <= at || frame[flagsAt]&hasHeaders == 0 {
		return frame, nil, nil
	}
	for _, text := range []byte{hasType, hasEncoding} {
		if frame[flagsAt]&text != 0 && at < len(frame) {
			at += 1 + int(frame[at])
		}
	}
	size := sizeOf('F', frame[min(at, len(frame)):])
	if size < 0 {
		return frame, nil, nil
	}
	return frame[:at], frame[at+4 : at+size], frame[at+size:]
}

func decodable(value []byte, depth int) bool {
	if value[0] != 'F' && value[0] != 'A' {
		return true
	}
	if depth > maxDepth {
		return false
	}
	count := 0
	for _, inner := range entries(value[1+4:], value[0] == 'F') {
		if count++; count > maxEntries || !decodable(inner, depth+1) {
			return false
		}
	}
	return true
}

// entries yields each entry of a table or, unnamed, of an array: whole, and
// from its value's type on. It stops at a malformed one, which no broker sends.
func entries(b []byte, named bool) iter.Seq2[[]byte, []byte] {
	return func(yield func(entry, value []byte) bool) {
		for rest := b; len(rest) > 0; {
			at := 0
			if named {
				at = 1 + int(rest[0])
			}
			if at >= len(rest) {
				return
			}
			end := at + 1 + sizeOf(rest[at], rest[at+1:])
			if end == at || !yield(rest[:end], rest[at:end]) {
				return
			}
			rest = rest[end:]
		}
	}
}

// sizeOf returns how much of b is one value of a type, or -1 if b has none.
func sizeOf(kind byte, b []byte) int {
	var size uint64
	switch kind {
	case 'V':
	case 't', 'b', 'B':
		size = 1
	case 's', 'u':
		size = 2
	case 'I', 'i', 'f':
		size = 4
	case 'D':
		size = 5
	case 'l', 'd', 'T':
		size = 8
	case 'S', 'x', 'A', 'F':
		if size = 4; len(b) >= 4 {
			size += uint64(binary.BigEndian.Uint32(b))
		}
	default:
		return -1
	}
	if size > uint64(len(b)) {
		return -1
	}
	return int(size)
}
