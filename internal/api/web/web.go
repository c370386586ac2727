// Package web serves the dashboard: one page, which uses the REST API with the viewer's key.
package web

import (
	"crypto/sha256"
	"embed"
	"fmt"
	"io/fs"
	"net/http"
	"path"

	"github.com/kernelboxd/kernelboxd/internal/api"
)

//go:embed static
var static embed.FS

// policy is the second line of defence, for the page shows what cells wrote.
// With no Trusted Types policy allowed, no script can turn a string into markup.
const policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

// mediaTypes is not left to package mime, whose answers depend on the host's files.
var mediaTypes = map[string]string{
	".html": "text/html; charset=utf-8",
	".css":  "text/css; charset=utf-8",
	".js":   "text/javascript; charset=utf-8",
	".svg":  "image/svg+xml",
}

// Register adds the page, its files and the routes that sign a browser in.
func Register(server *api.Server) {
	err := fs.WalkDir(static, "static", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := static.ReadFile(name)
		pattern := "GET /" + name
		if name == "static/index.html" {
			pattern = "GET /{$}"
		}
		server.HandlePublic(pattern, serveFile(mediaTypes[path.Ext(name)], content))
		return err
	})
	if err != nil {
		panic(err) // the files are in the binary
	}
	registerSignIn(server)
}

func serveFile(mediaType string, content []byte) func(http.ResponseWriter, *http.Request) error {
	tag := fmt.Sprintf(`"%.12x"`, sha256.Sum256(content))
	return func(w http.ResponseWriter, r *http.Request) error {
		header := w.Header()
		header.Set("Content-Security-Policy", policy)
		header.Set("Cross-Origin-Opener-Policy", "same-origin")
		header.Set("Referrer-Policy", "no-referrer")
		header.Set("Cache-Control", "no-cache")
		header.Set("ETag", tag)
		if r.Header.Get("If-None-Match") == tag {
			w.WriteHeader(http.StatusNotModified)
		} else {
			api.Write(w, http.StatusOK, mediaType, content)
		}
		return nil
	}
}
