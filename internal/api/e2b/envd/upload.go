package envd

import (
	"errors"
	"io"
	"mime"
	"mime/multipart"
	"net/http"
	"regexp"
	"strings"

	"github.com/klauspost/compress/gzip"

	"github.com/kernelboxd/kernelboxd/internal/api"
	"github.com/kernelboxd/kernelboxd/internal/session"
)

// maxBatch bounds the reply to an upload of many files.
const maxBatch = 10_000

type written struct {
	Name string `json:"name"`
	Type string `json:"type"`
	Path string `json:"path"`
}

// batch writes the files of one upload, each whole or not at all.
type batch struct {
	r       *http.Request
	h       *session.Handle
	written []written
}

func (s service) upload(w http.ResponseWriter, r *http.Request, h *session.Handle) error {
	name, err := pathOf(r)
	if err != nil {
		return err
	}
	for header := range r.Header {
		if strings.HasPrefix(header, "X-Metadata-") {
			return invalidArgument.errorf("kernelboxd keeps no metadata on files, since a pause would lose it. Write the file without.")
		}
	}
	body, err := s.uploadBody(w, r)
	if err != nil {
		return err
	}
	b := batch{r: r, h: h}
	switch mediaType, parameters, _ := mime.ParseMediaType(r.Header.Get("Content-Type")); mediaType {
	case "application/octet-stream":
		err = b.write(name, body)
	case "multipart/form-data":
		err = b.writeParts(name, multipart.NewReader(body, parameters["boundary"]))
	default:
		err = invalidArgument.errorf("An upload must be multipart/form-data or application/octet-stream, not %.64q.", mediaType)
	}
	if err != nil && len(b.written) > 0 {
		cause := s.failureOf(r, err)
		return cause.errorf("%s (the upload ended there, after writing %d of its files)", cause.message, len(b.written))
	}
	if err == nil {
		writeJSON(w, http.StatusOK, b.written)
	}
	return err
}

// uploadBody applies the limit both before and after decompression.
func (s service) uploadBody(w http.ResponseWriter, r *http.Request) (io.Reader, error) {
	body, err := api.Body(w, r, "The upload", s.Limits.UploadBytes)
	if err != nil {
		return nil, err
	}
	switch coding := r.Header.Get("Content-Encoding"); coding {
	case "", "identity":
		return body, nil
	case "gzip":
		plain, err := gzip.NewReader(body)
		if err != nil {
			return nil, malformed(err)
		}
		return http.MaxBytesReader(nil, plain, s.Limits.UploadBytes), nil
	default:
		return nil, invalidArgument.errorf("An upload may be compressed with gzip, not with %.32q.", coding)
	}
}

// malformed blames the caller for a failure to read an upload.
func malformed(err error) error {
	if tooLarge, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return api.TooLarge("The upload", tooLarge.Limit)
	}
	if problem, ok := errors.AsType[*api.Problem](err); ok {
		return problem
	}
	return invalidArgument.errorf("The upload is malformed or cut short: %.200s.", err)
}

type uploadReader struct{ io.Reader }

func (u uploadReader) Read(p []byte) (int, error) {
	n, err := u.Reader.Read(p)
	if err != nil && err != io.EOF { //nolint:errorlint // a wrapped EOF is a failure, not the end
		err = malformed(err)
	}
	return n, err
}

func (b *batch) write(name string, content io.Reader) error {
	switch {
	case name == "":
		return errNoPath
	case len(b.written) == maxBatch:
		return invalidArgument.errorf("An upload may have at most %d files.", maxBatch)
	}
	info, err := b.h.WriteFile(b.r.Context(), nil, resolve(name), uploadReader{content})
	if err == nil {
		b.written = append(b.written, written{Name: info.Name, Type: "file", Path: info.Path})
	}
	return err
}

// writeParts takes each file's path from its part, unless the query has the only one's.
func (b *batch) writeParts(onlyName string, parts *multipart.Reader) error {
	for {
		part, err := parts.NextPart()
		name := onlyName
		switch {
		case err == io.EOF && len(b.written) > 0: //nolint:errorlint // it wraps EOF for a body that is cut short
			return nil
		case err != nil:
			return malformed(err)
		case onlyName == "":
			name, err = pathOfPart(part)
		case len(b.written) > 0:
			err = invalidArgument.errorf("An upload with a path in its query may have only one file.")
		}
		if err == nil {
			err = b.write(name, part)
		}
		if err != nil {
			return err
		}
	}
}

// escaped matches what clients make of a backslash, a quote or a control
// character in a filename. Each does it differently, and none escapes "%".
var escaped = regexp.MustCompile(`\\|%22|%[01][0-9A-F]`)

// pathOfPart keeps the directories, which [multipart.Part.FileName] strips.
func pathOfPart(part *multipart.Part) (string, error) {
	disposition := part.Header.Get("Content-Disposition")
	if escaped.MatchString(disposition) {
		return "", invalidArgument.errorf("A path with a quote, a backslash or a control character, or the %%-code of one, "+
			"is ambiguous in an upload of several files (%.200s). Write that file by itself.", disposition)
	}
	_, parameters, err := mime.ParseMediaType(disposition)
	if err != nil {
		return "", malformed(err)
	}
	return parameters["filename"], nil
}
