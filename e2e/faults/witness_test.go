package faults

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// witness is a server that each run of a cell reports to, by egress, before it
// counts. So a second run shows even if a rollback has undone the first.
type witness struct {
	address string

	mu   sync.Mutex
	runs map[string][]string // by idempotency key, the random name that each run gave itself
	trap string              // the thread whose next run is to be held
	held string              // the key of the run that is told to wait
}

// incrementCell adds its key to a list, so that the counter says which increments it holds.
const incrementCell = `# %[2]s
def increment():
    import http.client, os, time, urllib.parse, uuid
    report = 'http://%[3]s/%[1]s/%[2]s/' + uuid.uuid4().hex
    while True:
        proxy = http.client.HTTPConnection(urllib.parse.urlsplit(os.environ['HTTP_PROXY']).netloc, timeout=10)
        try:
            proxy.request('POST', report)
            if proxy.getresponse().status == 204: break
        except (OSError, http.client.HTTPException): pass
        finally: proxy.close()
        time.sleep(0.1)
    time.sleep(%[4]f)
    globals().setdefault('counted', []).append('%[2]s')
    print(*counted)
increment()`

func startWitness(t *testing.T) *witness {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.2:0") // a sandbox takes 127.0.0.1 for its own
	require.NoError(t, err)
	w := &witness{address: listener.Addr().String(), runs: map[string][]string{}}
	mux := http.NewServeMux()
	mux.HandleFunc("POST /{thread}/{key}/{run}", w.hear)
	server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: mux}}
	server.Start()
	t.Cleanup(server.Close)
	return w
}

func (w *witness) cell(thread, key string, nap time.Duration) string {
	return fmt.Sprintf(incrementCell, thread, key, w.address, nap.Seconds())
}

func (w *witness) hear(response http.ResponseWriter, r *http.Request) {
	w.mu.Lock()
	defer w.mu.Unlock()
	key, run := r.PathValue("key"), r.PathValue("run")
	if !slices.Contains(w.runs[key], run) {
		w.runs[key] = append(w.runs[key], run)
		if w.trap == r.PathValue("thread") {
			w.trap, w.held = "", key
		}
	}
	if key == w.held {
		response.WriteHeader(http.StatusAccepted)
	} else {
		response.WriteHeader(http.StatusNoContent)
	}
}

// holdNext keeps the thread's next cell running until release.
func (w *witness) holdNext(thread string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.trap, w.held = thread, ""
}

func (w *witness) release() { w.holdNext("") }

// heldKey is empty until a cell is held.
func (w *witness) heldKey() string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.held
}

func (w *witness) runsByKey() map[string]int {
	w.mu.Lock()
	defer w.mu.Unlock()
	counts := map[string]int{}
	for key, runs := range w.runs {
		counts[key] = len(runs)
	}
	return counts
}
