package boltstore

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"iter"

	bolt "go.etcd.io/bbolt"

	"github.com/kernelboxd/kernelboxd/internal/store"
)

const (
	intBytes   = 8
	signBit    = 1 << 63
	metaBucket = "meta"

	// Keys in the meta bucket.
	versionKey  = "version"
	idKey       = "id"
	epochKey    = "epoch"    // no higher epoch has been granted
	sequenceKey = "sequence" // of the last change applied
)

// encodeInt gives bytes that sort as the numbers do.
func encodeInt(n int64) []byte {
	return binary.BigEndian.AppendUint64(nil, uint64(n)^signBit)
}

// decodeInt reads the number that starts a value, or 0 if there is none.
func decodeInt(value []byte) int64 {
	if len(value) < intBytes {
		return 0
	}
	return int64(binary.BigEndian.Uint64(value) ^ signBit)
}

// tenantPrefix starts with the length, so that it is no prefix of another's.
func tenantPrefix(tenant string) []byte {
	return append(encodeInt(int64(len(tenant))), tenant...)
}

func sessionName(key store.Key) []byte {
	return append(tenantPrefix(key.Tenant), key.Thread...)
}

func parseName(name []byte) store.Key {
	end := intBytes + decodeInt(name)
	return store.Key{Tenant: string(name[intBytes:end]), Thread: string(name[end:])}
}

// digest gives text of any length a fixed one.
func digest(text []byte) []byte {
	sum := sha256.Sum256(text)
	return sum[:]
}

// scan yields, in order, the entries that have the prefix, starting at
// prefix+from. The bucket must not change meanwhile.
func scan(bucket *bolt.Bucket, prefix, from []byte) iter.Seq2[[]byte, []byte] {
	return func(yield func(key, value []byte) bool) {
		cursor := bucket.Cursor()
		key, value := cursor.Seek(append(bytes.Clone(prefix), from...))
		for key != nil && bytes.HasPrefix(key, prefix) && yield(key, value) {
			key, value = cursor.Next()
		}
	}
}

// keysUnder returns the keys that have the prefix, for a caller that deletes them.
func keysUnder(bucket *bolt.Bucket, prefix []byte) [][]byte {
	var keys [][]byte
	for key := range scan(bucket, prefix, nil) {
		keys = append(keys, key)
	}
	return keys
}
