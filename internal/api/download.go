package api

import (
	"io"
	"mime"
	"net/http"
	"strconv"

	"github.com/kernelboxd/kernelboxd/internal/guest"
)

const copyBuffer = 256 << 10

// MarkDownload keeps a browser from showing what a sandbox wrote as a page of ours.
func MarkDownload(w http.ResponseWriter, name string) {
	w.Header().Set("Content-Type", "application/octet-stream")
	w.Header().Set("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": name}))
	w.Header().Set("Content-Security-Policy", "sandbox; default-src 'none'")
}

// SendFile sends a sandbox's file as the whole response.
func SendFile(w http.ResponseWriter, r *http.Request, info guest.FileInfo, content io.Reader) {
	MarkDownload(w, info.Name)
	w.Header().Set("Content-Length", strconv.FormatInt(info.Size, 10))
	if r.Method == http.MethodHead {
		return
	}
	if _, err := io.CopyBuffer(Unstalled(w), content, make([]byte, min(copyBuffer, max(info.Size, 1)))); err != nil {
		panic(http.ErrAbortHandler) // the status is sent; a short body is the only way left to fail
	}
}
