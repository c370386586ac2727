package checkpoint

import (
	"crypto/sha256"
	"encoding/hex"
	"runtime"
	"sync"

	"github.com/klauspost/compress/zstd"
)

const (
	maxChunk    = 1 << 20 // part of the format
	maxObject   = maxChunk + 1
	chunkSuffix = ".chunk"

	codecRaw  = 0
	codecZstd = 1
)

// Chunk is a run of a part's bytes.
type Chunk struct {
	Hash string `json:"sha256"` // of the content, in hex
	Size int64  `json:"size"`
}

func (c Chunk) name() string { return c.Hash + chunkSuffix }

func chunkOf(content []byte) Chunk {
	sum := sha256.Sum256(content)
	return Chunk{Hash: hex.EncodeToString(sum[:]), Size: int64(len(content))}
}

// buffer has room for a chunk in any form, even one that zstd made longer.
type buffer [maxObject + 4<<10]byte

var buffers = sync.Pool{New: func() any { return new(buffer) }}

func newBuffer() *buffer { return buffers.Get().(*buffer) }
func (b *buffer) free()  { buffers.Put(b) }

// Each codec holds a few MiB for every caller that it serves at once.
func codecConcurrency() int { return min(runtime.GOMAXPROCS(0), 8) }

var encoder = sync.OnceValue(func() *zstd.Encoder {
	return must(zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderCRC(false),
		zstd.WithWindowSize(maxChunk), zstd.WithLowerEncoderMem(true), zstd.WithEncoderConcurrency(codecConcurrency())))
})

var decoder = sync.OnceValue(func() *zstd.Decoder {
	return must(zstd.NewReader(nil, zstd.WithDecoderMaxMemory(maxChunk), zstd.WithDecoderConcurrency(codecConcurrency())))
})

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// pack makes a chunk's object. A small saving is not worth a slower read.
func pack(content []byte, into *buffer) []byte {
	if object := encoder().EncodeAll(content, append(into[:0], codecZstd)); len(object) < len(content)-len(content)/8 {
		return object
	}
	return append(append(into[:0], codecRaw), content...)
}

// unpack returns the content of an object, which is in spare or in the object
// itself, if it has the hash.
func unpack(object []byte, hash string, spare *buffer) (content []byte, ok bool) {
	if len(object) == 0 {
		return nil, false
	}
	switch object[0] {
	case codecRaw:
		content = object[1:]
	case codecZstd:
		var err error
		if content, err = decoder().DecodeAll(object[1:], spare[:0]); err != nil {
			return nil, false
		}
	}
	return content, chunkOf(content).Hash == hash
}
