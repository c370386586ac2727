package session

import "hash/maphash"

const keyFilterBits = 1 << 15

// keyFilter is a Bloom filter of all the idempotency keys that a session has had,
// which spares a new key a round trip to the store. A session that had cells
// before this replica held it has none, and a nil filter may hold any key.
type keyFilter struct {
	seed maphash.Seed
	bits [keyFilterBits / 8]byte
}

func newKeyFilter() *keyFilter { return &keyFilter{seed: maphash.MakeSeed()} }

func (f *keyFilter) positions(key string) [2]uint64 {
	hash := maphash.String(f.seed, key)
	return [2]uint64{hash % keyFilterBits, hash >> 32 % keyFilterBits}
}

func (f *keyFilter) add(key string) {
	if f == nil {
		return
	}
	for _, bit := range f.positions(key) {
		f.bits[bit/8] |= 1 << (bit % 8)
	}
}

func (f *keyFilter) mayHold(key string) bool {
	if f == nil {
		return true
	}
	for _, bit := range f.positions(key) {
		if f.bits[bit/8]&(1<<(bit%8)) == 0 {
			return false
		}
	}
	return true
}
