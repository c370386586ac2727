// Package images builds the image that sandboxes run: a base with Python, plus
// ipykernel, the launcher, the guest and any packages that the operator adds.
package images

import (
	"cmp"
	"crypto/sha256"
	"encoding/pem"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"strings"
	"unicode"

	"github.com/distribution/reference"
)

const (
	repository  = "kernelboxd-sandbox"
	defaultBase = "python:3.12-slim"
	// localBase stands in for defaultBase on an engine that cannot pull.
	// scripts/ensure-base-image.sh makes it.
	localBase = "kernelboxd-base:local"
)

// aptPackage is NAME[:ARCH][=VERSION|/RELEASE]. To apt, a name that ends in a
// dash is one to remove.
var aptPackage = regexp.MustCompile(`^[a-z0-9][a-z0-9+.-]*[a-z0-9+](:[a-z0-9]+)?([=/][\w+.:~-]*[\w+~])?$`)

// Recipe is everything that may differ between images.
type Recipe struct {
	Base        string   // Debian- or Ubuntu-like; empty is python:3.12-slim
	Pip, Apt    []string // further packages, one to an element
	CABundle    []byte   // PEM certificates to trust, in the build and in sandboxes
	PipIndexURL string   // used in the build only, and never stored in the image
	Guest       string   // the path of the Linux guest binary
}

// Tag returns the image's name, which holds a hash of the recipe, of the guest
// binary and of the files built into this package.
func (r Recipe) Tag() (string, error) {
	files, err := r.context()
	if err != nil {
		return "", err
	}
	return r.tag(files), nil
}

func (r Recipe) tag(files []file) string {
	h := sha256.New()
	fmt.Fprintf(h, "%q\n", r.base())
	for _, f := range files {
		fmt.Fprintf(h, "%q %d\n", f.name, len(f.data))
		h.Write(f.data)
	}
	return fmt.Sprintf("%s:%x", repository, h.Sum(nil)[:8])
}

func (r Recipe) base() string { return cmp.Or(r.Base, defaultBase) }

func (r Recipe) validate() error {
	if _, err := reference.ParseNormalizedNamed(r.base()); err != nil {
		return fmt.Errorf("base image %q: %w", r.Base, err)
	}
	for _, p := range r.Pip {
		name := strings.TrimSpace(p)
		if name == "" || name[0] == '-' || strings.ContainsFunc(p, unicode.IsControl) {
			return fmt.Errorf("pip package %q: want one requirement, such as scipy or scipy==1.16.0", p)
		}
	}
	for _, p := range r.Apt {
		if !aptPackage.MatchString(p) {
			return fmt.Errorf("apt package %q: want one name, such as git or git=1:2.39.5-0", p)
		}
	}
	if r.Guest == "" {
		return errors.New("the recipe names no guest binary")
	}
	return nil
}

// certificates returns the bundle's certificates alone, since a PEM file may
// hold private keys too and every cell can read the image.
func (r Recipe) certificates() ([]byte, error) {
	var certs []byte
	for block, rest := pem.Decode(r.CABundle); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == "CERTIFICATE" {
			certs = append(certs, pem.EncodeToMemory(block)...)
		}
	}
	if len(r.CABundle) > 0 && len(certs) == 0 {
		return nil, errors.New("the CA bundle holds no PEM certificate")
	}
	return certs, nil
}

// indexDigest stands for the pip index in the tag and in the builder's cache.
// A new password does not change it.
func (r Recipe) indexDigest() ([]byte, error) {
	if r.PipIndexURL == "" {
		return nil, nil
	}
	u, err := url.Parse(r.PipIndexURL)
	if err != nil || u.Host == "" || (u.Scheme != "https" && u.Scheme != "http") {
		// The parser's own error would repeat the credentials.
		return nil, errors.New("the pip index URL must be like https://[USER:PASSWORD@]HOST/PATH")
	}
	u.User = nil
	return fmt.Appendf(nil, "%x\n", sha256.Sum256([]byte(u.String()))), nil
}
