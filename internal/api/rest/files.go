package rest

import (
	"io"
	"mime"
	"net/http"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/kernelboxd/kernelboxd/internal/api"
	"github.com/kernelboxd/kernelboxd/internal/guest"
	"github.com/kernelboxd/kernelboxd/internal/session"
)

const bytesType = "application/octet-stream"

func (h handlers) fileRoutes() []route {
	const where = "A relative path is under /workspace."
	path := parameter{name: "path", value: "", required: true, description: where}
	return []route{{
		id: "uploadFile", method: http.MethodPut, path: "/v1/sessions/{id}/files", handler: h.withStep(h.upload),
		summary: "Write a file, whole or not at all, and make its parents",
		query:   []parameter{path, stepParameter}, body: media(bytesType), reply: uploadReply{},
	}, {
		id: "downloadFile", method: http.MethodGet, path: "/v1/sessions/{id}/files", handler: h.withStep(download),
		summary: "Read a file",
		query:   []parameter{path, stepParameter}, reply: media(bytesType),
	}, {
		id: "deleteFile", method: http.MethodDelete, path: "/v1/sessions/{id}/files", handler: h.withStep(removeFile),
		summary: "Remove a file or a directory",
		query:   []parameter{path, {name: "recursive", value: false, description: "Remove a directory with all that is in it."}, stepParameter},
	}, {
		id: "listDirectory", method: http.MethodGet, path: "/v1/sessions/{id}/directory", handler: h.withStep(directory),
		summary: "List a directory",
		query:   []parameter{{name: "path", value: "", description: where}, stepParameter}, reply: listing{},
	}}
}

type uploadReply struct {
	Path string `json:"path" doc:"Absolute."`
	Size int64  `json:"size"`
}

type listing struct {
	Path      string  `json:"path"`
	Entries   []entry `json:"entries" nullable:"false"`
	Truncated bool    `json:"truncated"`
}

type entry struct {
	Name       string    `json:"name"`
	Type       string    `json:"type" doc:"file, directory, symlink or other."`
	Size       int64     `json:"size"`
	Mode       uint32    `json:"mode" doc:"The permission bits."`
	ModifiedAt time.Time `json:"modified_at"`
}

func invalidPath(detail string, args ...any) error {
	return api.NewProblem(http.StatusUnprocessableEntity, guest.CodeInvalidPath, detail, args...)
}

func checkPath(field, path string) error {
	if len(path) > guest.MaxPath || strings.Contains(path, "\x00") || !utf8.ValidString(path) {
		return invalidPath("%s must be UTF-8 of at most %d bytes, with no NUL.", field, guest.MaxPath)
	}
	return nil
}

func readPath(r *http.Request) (string, error) {
	query, err := readQuery(r)
	if err != nil {
		return "", err
	}
	return query.Get("path"), checkPath("path", query.Get("path"))
}

func requirePath(r *http.Request) (string, error) {
	path, err := readPath(r)
	if err == nil && path == "" {
		err = invalidPath("path is required, as in ?path=data.csv.")
	}
	return path, err
}

func (h handlers) upload(w http.ResponseWriter, r *http.Request, handle *session.Handle, step *session.Step) error {
	path, err := requirePath(r)
	if err != nil {
		return err
	}
	if kind, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type")); kind == "multipart/form-data" {
		return api.Invalid("The body is a form, whose wrapping would end up in the file. Send the file's bytes alone, as curl -T does.")
	}
	content, err := api.Body(w, r, "The upload", h.Limits.UploadBytes)
	if err != nil {
		return err
	}
	info, err := handle.WriteFile(r.Context(), step, path, content)
	if err != nil {
		return err
	}
	return api.WriteJSON(w, uploadReply{Path: info.Path, Size: info.Size})
}

func download(w http.ResponseWriter, r *http.Request, handle *session.Handle, step *session.Step) error {
	path, err := requirePath(r)
	if err != nil {
		return err
	}
	return handle.ReadFile(r.Context(), step, path, func(info guest.FileInfo, content io.Reader) error {
		api.SendFile(w, r, info, content)
		return nil
	})
}

func removeFile(w http.ResponseWriter, r *http.Request, handle *session.Handle, step *session.Step) error {
	path, err := requirePath(r)
	if err != nil {
		return err
	}
	recursive, err := readFlag(r, "recursive")
	if err != nil {
		return err
	}
	return noContent(w, handle.RemoveFile(r.Context(), step, path, recursive))
}

func readFlag(r *http.Request, name string) (bool, error) {
	text := r.URL.Query().Get(name)
	set, err := strconv.ParseBool(text)
	if err != nil && text != "" {
		return false, api.Invalid("%s must be true or false.", name)
	}
	return set, nil
}

func directory(w http.ResponseWriter, r *http.Request, handle *session.Handle, step *session.Step) error {
	path, err := readPath(r)
	if err != nil {
		return err
	}
	found, err := handle.ListDirectory(r.Context(), step, path)
	if err != nil {
		return err
	}
	list := listing{Path: found.Path, Entries: make([]entry, len(found.Entries)), Truncated: found.Truncated}
	for i, file := range found.Entries {
		list.Entries[i] = entry{Name: file.Name, Type: file.Type, Size: file.Size, Mode: file.Mode, ModifiedAt: file.ModifiedAt.UTC()}
	}
	return api.WriteJSON(w, list)
}
