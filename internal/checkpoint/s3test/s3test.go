// Package s3test runs a real S3 server, SeaweedFS, on loopback.
package s3test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
	"github.com/stretchr/testify/require"
)

// Bucket exists on every server.
const Bucket = "checkpoints"

const (
	region       = "us-east-1"
	accessKey    = "kernelboxd"
	startTimeout = 3 * time.Minute
)

var portFlags = []string{
	"s3.port", "s3.port.grpc", "master.port", "master.port.grpc",
	"volume.port", "volume.port.grpc", "filer.port", "filer.port.grpc",
}

// Server belongs to one test. It accepts only signed requests.
type Server struct {
	Addr   string
	Env    []string      // the credentials, as NAME=value
	Client *minio.Client // to look behind the store's back

	cmd    *exec.Cmd
	exited chan struct{}
}

// Start starts a server that lasts until the test ends. It takes some seconds.
func Start(t testing.TB) *Server {
	t.Helper()
	var err error
	for range 3 { // another process may take a port first
		s, dir := new(Server), t.TempDir()
		t.Cleanup(s.Kill)
		if err = s.start(t.Context(), dir); err == nil {
			return s
		}
		s.Kill()
		log, _ := os.ReadFile(filepath.Join(dir, "log"))
		t.Logf("SeaweedFS said:\n%s", log[max(len(log)-4000, 0):])
	}
	require.NoError(t, err)
	return nil
}

// URL is the location of a checkpoint store on the server.
func (s *Server) URL(prefix string) string {
	return fmt.Sprintf("s3://%s/%s?endpoint=http://%s&region=%s", Bucket, prefix, s.Addr, region)
}

// Setenv gives the credentials to the test's own process.
func (s *Server) Setenv(t testing.TB) {
	for _, entry := range s.Env {
		name, value, _ := strings.Cut(entry, "=")
		t.Setenv(name, value)
	}
}

// Kill ends the server as a crash would.
func (s *Server) Kill() {
	if s.exited != nil {
		_ = s.cmd.Process.Kill()
		<-s.exited
	}
}

func (s *Server) start(ctx context.Context, dir string) error {
	ports, err := freePorts(len(portFlags))
	if err != nil {
		return err
	}
	secret := rand.Text()
	s.Addr = "127.0.0.1:" + ports[0]
	s.Env = []string{"AWS_ACCESS_KEY_ID=" + accessKey, "AWS_SECRET_ACCESS_KEY=" + secret, "AWS_SESSION_TOKEN="}
	s.Client, err = minio.New(s.Addr, &minio.Options{Creds: credentials.NewStaticV4(accessKey, secret, ""), Region: region, MaxRetries: 1})
	if err != nil {
		return err
	}
	log, err := os.Create(filepath.Join(dir, "log"))
	if err != nil {
		return err
	}
	defer log.Close()
	s.cmd = exec.Command(program(), arguments(ports)...)
	s.cmd.Dir, s.cmd.Stdout, s.cmd.Stderr = dir, log, log
	s.cmd.Env = append([]string{"HOME=" + dir, "TMPDIR=" + dir, "WEED_MASTER_VOLUME_GROWTH_COPY_1=1"}, s.Env...)
	if err := s.cmd.Start(); err != nil {
		return fmt.Errorf("%w (scripts/ensure-s3.sh installs it)", err)
	}
	s.exited = make(chan struct{})
	go func() {
		defer close(s.exited)
		_ = s.cmd.Wait()
	}()
	return s.awaitBucket(ctx)
}

// arguments keep the server on loopback, with nothing to report to.
func arguments(ports []string) []string {
	args := []string{
		"server", "-s3", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3.ip.bind=127.0.0.1",
		"-master.telemetry=false", "-master.telemetry.url=", "-master.peers=none", "-s3.port.iceberg=0", "-s3.iam=false",
		"-master.volumeSizeLimitMB=1024", "-volume.max=16", "-volume.minFreeSpace=0",
		"-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock",
	}
	for i, flag := range portFlags {
		args = append(args, "-"+flag+"="+ports[i])
	}
	return args
}

func (s *Server) awaitBucket(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	for {
		_ = s.Client.MakeBucket(ctx, Bucket, minio.MakeBucketOptions{}) // the write tells
		_, err := s.Client.PutObject(ctx, Bucket, "ready", strings.NewReader(strings.Repeat("x", 4096)), 4096, minio.PutObjectOptions{})
		if err == nil {
			return s.Client.RemoveObject(ctx, Bucket, "ready", minio.RemoveObjectOptions{})
		}
		select {
		case <-s.exited:
			return errors.New("SeaweedFS ended as it started")
		case <-ctx.Done():
			return fmt.Errorf("SeaweedFS did not become ready: %w", err)
		case <-time.After(100 * time.Millisecond):
		}
	}
}

func freePorts(n int) (ports []string, err error) {
	for range n {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return nil, err
		}
		defer listener.Close()
		_, port, _ := net.SplitHostPort(listener.Addr().String())
		ports = append(ports, port)
	}
	return ports, nil
}

// program prefers what scripts/ensure-s3.sh installed.
func program() string {
	gomod, _ := exec.Command("go", "env", "GOMOD").Output()
	if path, err := exec.LookPath(filepath.Join(filepath.Dir(string(gomod)), ".cache", "s3", "bin", "weed")); err == nil {
		return path
	}
	return "weed"
}
