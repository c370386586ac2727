package rest

import (
	"encoding/base64"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestTheOtherStreamNeverSplitsACharacter(t *testing.T) {
	var streamed []string
	output := commandOutput{room: 100, onText: func(stream, text string) { streamed = append(streamed, stream+" "+text) }}
	euro := []byte("€")
	output.add(false, append([]byte("a"), euro[:2]...))
	output.add(true, []byte("!"))
	output.add(false, append(euro[2:], 0xe2))
	assert.Equal(t, commandReply{Output: "a!€\uFFFD", Stdout: "a€\uFFFD", Stderr: "!"}, output.finish())
	assert.Equal(t, []string{"stdout a", "stderr !", "stdout €", "stdout \uFFFD"}, streamed)
}

func TestBothStreamsShareTheLimit(t *testing.T) {
	output := commandOutput{room: 4, base64: true}
	output.add(false, []byte{0xff, 0, 0xe2})
	output.add(true, []byte("abc"))
	output.add(false, []byte("d"))
	encode := base64.StdEncoding.EncodeToString
	assert.Equal(t, commandReply{
		Output: encode([]byte{0xff, 0, 0xe2, 'a'}), Stdout: encode([]byte{0xff, 0, 0xe2}), Stderr: encode([]byte("a")), Truncated: true,
	}, output.finish())
}
