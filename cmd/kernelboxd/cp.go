package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/kernelboxd/kernelboxd/internal/client"
)

func newCopyCommand() *cobra.Command {
	var (
		thread string
		quiet  bool
	)
	cmd := &cobra.Command{
		Use:   "cp SOURCE DESTINATION",
		Short: "Copy a file to, from or between sessions",
		Long: `Copy a file to, from or between sessions. Write a session's file as THREAD:PATH,
where a relative path is under /workspace, and stdin or stdout as "-". A
destination that is a directory gets a file with the source's name. A copy that
fails leaves the old destination whole.

Start a local path that holds a colon with "./". If the thread id or its path
holds one, start that path with "./" or "/". For any id at all, give --thread
and write :PATH.`,
		Example: `  kernelboxd cp sales.xlsx demo:
  kernelboxd cp demo:out/chart.png .
  kernelboxd cp demo:result.csv - | head
  kernelboxd cp sales.xlsx user:42:./data/
  kernelboxd cp --thread 'https://chat.example/c/7' sales.xlsx :data/`,
		Args: operands("SOURCE", "DESTINATION"),
	}
	cmd.Flags().StringVar(&thread, "thread", "", "the thread `id` that an operand of the form :PATH belongs to")
	cmd.Flags().BoolVarP(&quiet, "quiet", "q", false, "show no progress")
	return withClient(cmd, func(c *client.Client, cmd *cobra.Command, args []string) error {
		from, fromErr := parseLocation(args[0], thread)
		to, toErr := parseLocation(args[1], thread)
		if err := cmp.Or(fromErr, toErr); err != nil {
			return err
		}
		if !from.remote() && !to.remote() {
			return usageError(cmd, "one of SOURCE and DESTINATION must be THREAD:PATH")
		}
		return copier{c, cmd, quiet}.copy(from, to)
	})
}

type copier struct {
	client *client.Client
	cmd    *cobra.Command
	quiet  bool
}

func (c copier) copy(from, to location) error {
	if !to.remote() || !namesDirectory(to.path) {
		// Only the session knows whether a plain name is a directory.
		err := c.transfer(from, to)
		if _, ok := errors.AsType[intoDirectoryError](err); !ok || !rereadable(from) {
			return err
		}
	}
	if from.stdio() {
		return errors.New("stdin has no name to give a file; put one in the destination")
	}
	if to.path != "" && !strings.HasSuffix(to.path, "/") {
		to.path += "/"
	}
	to.path += from.name()
	return c.transfer(from, to)
}

// intoDirectoryError is the refusal of an upload whose destination is a directory.
type intoDirectoryError struct{ error }

func namesDirectory(remotePath string) bool {
	last := remotePath[strings.LastIndex(remotePath, "/")+1:]
	return last == "" || last == "." || last == ".."
}

func rereadable(l location) bool {
	if l.remote() || l.stdio() {
		return l.remote()
	}
	info, err := os.Stat(l.path)
	return err == nil && info.Mode().IsRegular()
}

func (c copier) transfer(from, to location) (err error) {
	source, size, err := c.open(from)
	if err != nil {
		return err
	}
	defer source.Close()

	var content io.Reader = source
	stdout := c.cmd.OutOrStdout()
	if sharesScreen := to.stdio() && isTerminal(c.cmd.ErrOrStderr()); !c.quiet && !sharesScreen {
		p := startProgress(c.cmd.ErrOrStderr(), from.name(), size)
		defer func() { p.finish(err == nil) }()
		content = io.TeeReader(source, p)
	}

	switch {
	case to.remote():
		err = c.client.Upload(c.cmd.Context(), to.thread, to.path, content, size)
		if client.HasCode(err, "is_directory") {
			err = intoDirectoryError{err}
		}
	case to.stdio():
		_, err = io.Copy(stdout, content)
	default:
		err = saveFile(to.path, from.name(), content)
	}
	return err
}

func (c copier) open(l location) (io.ReadCloser, int64, error) {
	ctx := c.cmd.Context()
	switch {
	case l.remote():
		return c.client.Download(ctx, l.thread, cmp.Or(l.path, "."))
	case l.stdio():
		return interruptible(ctx, c.cmd.InOrStdin()), client.UnknownSize, nil
	}
	f, err := os.Open(l.path)
	if err != nil {
		return nil, 0, err
	}
	info, err := f.Stat()
	if err == nil && info.IsDir() {
		err = fmt.Errorf("%s is a directory, and cp copies one file; pack it with tar first", l.path)
	}
	if err != nil {
		return nil, 0, errors.Join(err, f.Close())
	}
	if !info.Mode().IsRegular() || info.Size() == 0 { // files under /proc claim to be empty
		return f, client.UnknownSize, nil
	}
	return f, info.Size(), nil
}
