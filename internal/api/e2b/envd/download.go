package envd

import (
	"io"
	"net/http"
	"net/url"
	"slices"

	"github.com/klauspost/compress/gzip"

	"github.com/kernelboxd/kernelboxd/internal/api"
	"github.com/kernelboxd/kernelboxd/internal/guest"
	"github.com/kernelboxd/kernelboxd/internal/session"
)

// pathOf reads the query of /files. The path is empty if there is none.
func pathOf(r *http.Request) (string, error) {
	query, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		return "", invalidArgument.errorf("The query is not properly percent-encoded.")
	}
	for name := range query {
		if !slices.Contains([]string{"path", "username"}, name) {
			return "", invalidArgument.errorf("kernelboxd does not support the option %.64q.", name)
		}
	}
	return query.Get("path"), nil
}

func download(w http.ResponseWriter, r *http.Request, h *session.Handle) error {
	name, err := pathOf(r)
	if err != nil {
		return err
	}
	if name == "" {
		return errNoPath
	}
	return h.ReadFile(r.Context(), nil, resolve(name), func(info guest.FileInfo, content io.Reader) error {
		w.Header().Set("Vary", "Accept-Encoding")
		// The SDKs always offer gzip among others, and alone if their caller asked for it.
		if r.Header.Get("Accept-Encoding") == "gzip" && r.Method == http.MethodGet && info.Size > 0 {
			sendCompressed(w, info, content)
		} else {
			api.SendFile(w, r, info, content)
		}
		return nil
	})
}

func sendCompressed(w http.ResponseWriter, info guest.FileInfo, content io.Reader) {
	api.MarkDownload(w, info.Name)
	w.Header().Set("Content-Encoding", "gzip")
	compressor, _ := gzip.NewWriterLevel(api.Unstalled(w), gzip.BestSpeed) // fails only for a wrong level
	if _, err := io.Copy(compressor, content); err != nil || compressor.Close() != nil {
		panic(http.ErrAbortHandler) // as in SendFile
	}
}
