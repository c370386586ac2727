package store

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
)

const (
	// MaxKeyBytes bounds a tenant and a thread together.
	MaxKeyBytes = 16 << 10
	// MaxPageBytes bounds what one call of Executions loads, unless its first
	// execution is larger by itself.
	MaxPageBytes = 4 << 20
)

// ErrLimit means that a listing was given a limit below one.
var ErrLimit = errors.New("the limit of a listing must be positive")

// VersionError means that a later release wrote the data.
type VersionError struct{ Found int }

func (e *VersionError) Error() string {
	return fmt.Sprintf("the store has format version %d, and this kernelboxd reads up to version %d: upgrade kernelboxd",
		e.Found, FormatVersion)
}

// Encoded is an Update as the backends hold it: opaque values, beside the
// fields that they index. Its JSON names are part of the stored format.
type Encoded struct {
	Record     []byte             `json:"record"`
	Live       bool               `json:"live"`
	LastUsed   int64              `json:"last_used_us"`
	Deadline   int64              `json:"deadline_us,omitempty"` // when a hibernated record expires; else 0
	Executions []EncodedExecution `json:"executions,omitempty"`
	Receipts   []EncodedReceipt   `json:"receipts,omitempty"`
}

// EncodedExecution is an Execution in an Encoded.
type EncodedExecution struct {
	Number int64  `json:"number"`
	Value  []byte `json:"value"`
}

// EncodedReceipt is a Receipt in an Encoded.
type EncodedReceipt struct {
	Key     []byte `json:"key"` // not a string, which JSON would alter if it were not UTF-8
	Expires int64  `json:"expires_us"`
	Value   []byte `json:"value"`
}

// Encode checks an update to the session with the given key, and encodes it
// in the current format.
func Encode(key Key, update Update) (Encoded, error) {
	record := update.Record
	if record.Key != key {
		return Encoded{}, errors.New("the record and the lease name different sessions")
	}
	if len(key.Tenant)+len(key.Thread) > MaxKeyBytes {
		return Encoded{}, fmt.Errorf("the tenant and thread are longer than %d bytes", MaxKeyBytes)
	}
	record.Version = FormatVersion
	value, err := marshal(record)
	if err != nil {
		return Encoded{}, fmt.Errorf("encode record: %w", err)
	}
	out := Encoded{Record: value, Live: record.Sandbox != nil, LastUsed: record.LastUsedAt.UnixMicro()}
	if record.Hibernated && !out.Live && !record.ExpiresAt.IsZero() {
		out.Deadline = record.ExpiresAt.UnixMicro()
	}
	for _, execution := range update.Executions {
		if execution.Number < 1 {
			return Encoded{}, fmt.Errorf("execution number %d is not positive", execution.Number)
		}
		if value, err = marshal(execution); err != nil {
			return Encoded{}, fmt.Errorf("encode execution %d: %w", execution.Number, err)
		}
		out.Executions = append(out.Executions, EncodedExecution{execution.Number, value})
	}
	for _, receipt := range update.Receipts {
		if value, err = marshal(receipt); err != nil {
			return Encoded{}, fmt.Errorf("encode receipt: %w", err)
		}
		out.Receipts = append(out.Receipts, EncodedReceipt{[]byte(receipt.Key), receipt.ExpiresAt.UnixMicro(), value})
	}
	return out, nil
}

// marshal leaves HTML alone, so that a reply comes back as it was given.
func marshal(v any) ([]byte, error) {
	var buf bytes.Buffer
	encoder := json.NewEncoder(&buf)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(v)
	return bytes.TrimSuffix(buf.Bytes(), []byte("\n")), err
}

// DecodeRecord decodes the record that was stored under key.
func DecodeRecord(key Key, value []byte) (Record, error) {
	var record Record
	err := json.Unmarshal(value, &record)
	if record.Version > FormatVersion {
		return Record{}, &VersionError{Found: record.Version}
	}
	if err != nil {
		return Record{}, fmt.Errorf("decode the record of thread %q: %w", key.Thread, err)
	}
	record.Key = key // JSON does not keep bytes that are not UTF-8
	return record, nil
}

// DecodeExecutions decodes a page of history.
func DecodeExecutions[V string | []byte](values []V) ([]Execution, error) {
	executions := make([]Execution, len(values))
	for i, value := range values {
		if err := json.Unmarshal([]byte(value), &executions[i]); err != nil {
			return nil, fmt.Errorf("decode execution: %w", err)
		}
	}
	return executions, nil
}

// DecodeReceipt decodes the receipt that was stored under idempotencyKey.
func DecodeReceipt(idempotencyKey string, value []byte) (Receipt, error) {
	var receipt Receipt
	if err := json.Unmarshal(value, &receipt); err != nil {
		return Receipt{}, fmt.Errorf("decode receipt: %w", err)
	}
	receipt.Key = idempotencyKey
	return receipt, nil
}
