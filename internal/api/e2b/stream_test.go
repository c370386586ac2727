package e2b

import (
	"encoding/json"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

type slowReader struct {
	*httptest.ResponseRecorder
	reading chan struct{}
}

func (s slowReader) Write(p []byte) (int, error) {
	<-s.reading
	return s.ResponseRecorder.Write(p)
}

func TestASlowReaderHoldsUpNothingAndLosesNothing(t *testing.T) {
	const pieces = 50 * maxUnsent
	reader := slowReader{httptest.NewRecorder(), make(chan struct{})}
	out := newStream(reader)
	for range pieces {
		out.Text(false, "o")
		out.Text(true, "e")
		out.Began(1)
	}
	close(reader.reading)
	require.True(t, out.close())
	out.Text(false, "late")
	out.end(nil)

	texts, lines := map[string]string{}, 0
	for line := range strings.Lines(reader.Body.String()) {
		var got struct{ Type, Text string }
		require.NoError(t, json.Unmarshal([]byte(line), &got))
		texts[got.Type] += got.Text
		lines++
	}
	assert.Equal(t, strings.Repeat("o", pieces), texts["stdout"])
	assert.Equal(t, strings.Repeat("e", pieces), texts["stderr"])
	assert.Less(t, lines, 3*maxUnsent)
}

func TestAWaitingCallGetsItsHeaders(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		assert.False(t, newStream(httptest.NewRecorder()).close(), "a prompt refusal has its own status")
		response := httptest.NewRecorder()
		out := newStream(response)
		time.Sleep(2 * headerDelay)
		assert.True(t, out.close())
		assert.True(t, response.Flushed)
	})
}
