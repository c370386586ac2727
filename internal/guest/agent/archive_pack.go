//go:build linux

package agent

import (
	"archive/tar"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/kernelboxd/kernelboxd/internal/guest"
	"github.com/kernelboxd/kernelboxd/internal/guest/wire"
)

// packer writes one part. It leaves out all that a restore would not bring
// back, such as ctimes, so that a restored file packs to the same bytes.
type packer struct {
	explorer
	agent  *agent
	tar    *tar.Writer
	linked map[inode]string // the first name of each file that has several
	buf    []byte
}

// readArchive agrees to the call and sends the part. The reply is still to come.
func (a *agent) readArchive(stream net.Conn, part string) error {
	a.archives.mu.Lock()
	large := a.archives.large
	a.archives.mu.Unlock()
	if large == nil || large[part] == nil && !slices.Contains(partRoots(), part) {
		return refuse(guest.CodeInvalidRequest, "the latest plan has no part %q", part)
	}
	if err := answer(stream, guest.Reply{}, nil); err != nil {
		return err
	}
	untilHangUp(stream)
	frames := &frameWriter{stream, make([]byte, wire.HeaderSize, wire.HeaderSize+wire.ChunkSize)}
	p := &packer{explorer{&a.disk.walking}, a, tar.NewWriter(frames), map[inode]string{}, make([]byte, wire.ChunkSize)}
	if err := p.addPart(part, large); err != nil {
		return fileError(part, err)
	}
	if err := p.tar.Close(); err != nil {
		return err
	}
	return frames.flush()
}

func (p *packer) addPart(part string, large map[string][]string) error {
	if paths := large[part]; paths != nil {
		for _, path := range paths {
			if err := p.at(path, p.addLarge); err != nil {
				return fileError(path, err)
			}
		}
		return nil
	}
	elsewhere := map[string]bool{}
	for _, paths := range large {
		for _, path := range paths {
			elsewhere[path] = true
		}
	}
	return p.walk(part, func(e *entry) error {
		if elsewhere[e.path] || e.unkept() != "" {
			return nil
		}
		return p.add(e)
	})
}

func (p *packer) addLarge(e *entry) error {
	if err := requireRegular(e.path, &e.stat); err != nil {
		return err
	}
	return p.add(e)
}

func headerOf(e *entry, kind byte, link string) *tar.Header {
	return &tar.Header{
		Format: tar.FormatPAX, Typeflag: kind, Name: e.path[1:], Linkname: link,
		Mode: int64(e.stat.Mode & 0o7777), ModTime: time.Unix(e.stat.Mtim.Unix()),
	}
}

func (p *packer) add(e *entry) error {
	if isDir(&e.stat) {
		return p.tar.WriteHeader(headerOf(e, tar.TypeDir, ""))
	}
	if first, ok := p.linked[inodeOf(&e.stat)]; ok && e.stat.Nlink > 1 {
		return p.tar.WriteHeader(headerOf(e, tar.TypeLink, first[1:]))
	}
	add := p.addSymlink
	if isRegular(&e.stat) {
		add = p.addFile
	}
	err := add(e)
	if err == nil && e.stat.Nlink > 1 {
		p.linked[inodeOf(&e.stat)] = e.path
	}
	return err
}

func (p *packer) addSymlink(e *entry) error {
	target, err := p.readLink(e)
	if err != nil {
		return err
	}
	return p.tar.WriteHeader(headerOf(e, tar.TypeSymlink, target))
}

// addFile keeps as much as the file had when it was opened.
func (p *packer) addFile(e *entry) error {
	fd, err := p.open(e)
	if err != nil {
		return err
	}
	file := os.NewFile(uintptr(fd), e.path)
	defer file.Close()
	var unlocked unix.Stat_t
	if e.stat.Mode&0o400 == 0 && unix.Fstat(fd, &unlocked) == nil {
		p.agent.changes.account(e.path, &unlocked) // opening it changed its ctime
	}
	header := headerOf(e, tar.TypeReg, "")
	leave := p.agent.fileGate.enter()
	extents := describeExtents(header, fd, &e.stat)
	leave()
	if err := p.tar.WriteHeader(header); err != nil {
		return err
	}
	for _, x := range extents {
		n, err := io.CopyBuffer(p.tar, gatedReader{io.NewSectionReader(file, x.Offset, x.Length), p.agent.fileGate}, p.buf)
		if err != nil {
			return err
		} else if n < x.Length {
			return fmt.Errorf("%s shrank while it was saved", printable(e.path))
		}
	}
	return nil
}
