package images

import (
	"archive/tar"
	"bytes"
	"embed"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"
	"time"
)

//go:embed Dockerfile requirements.txt setup/*.sh
//go:embed launcher/launch.py launcher/kernelbox_launcher/*.py
var embedded embed.FS

// file is one file of a build context.
type file struct {
	name string
	data []byte
}

// context returns the files that the Dockerfile is built with, in a fixed order.
func (r Recipe) context() ([]file, error) {
	if err := r.validate(); err != nil {
		return nil, err
	}
	certs, err := r.certificates()
	if err != nil {
		return nil, err
	}
	index, err := r.indexDigest()
	if err != nil {
		return nil, err
	}
	guest, err := os.ReadFile(r.Guest)
	if err != nil {
		return nil, fmt.Errorf("read the guest binary: %w", err)
	}
	files := []file{
		{"ca-bundle.crt", certs},
		{"extra-apt.txt", []byte(strings.Join(r.Apt, "\n"))},
		{"extra-pip.txt", []byte(strings.Join(r.Pip, "\n"))},
		{"index-digest.txt", index},
		{guestName, guest},
	}
	err = fs.WalkDir(embedded, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		data, err := embedded.ReadFile(name)
		files = append(files, file{name, data})
		return err
	})
	return files, err
}

func archive(files []file) (io.Reader, error) {
	var buf bytes.Buffer
	w := tar.NewWriter(&buf)
	for _, f := range files {
		header := &tar.Header{Name: f.name, Size: int64(len(f.data)), Mode: 0o644, ModTime: time.Unix(0, 0)}
		if f.name == guestName {
			header.Mode = 0o755
		}
		if err := w.WriteHeader(header); err != nil {
			return nil, err
		}
		if _, err := w.Write(f.data); err != nil {
			return nil, err
		}
	}
	return &buf, w.Close()
}
