package main

import (
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net"
	"strings"

	"github.com/kernelboxd/kernelboxd/internal/certs"
	"github.com/kernelboxd/kernelboxd/internal/config"
)

// listen returns no certificate for plain HTTP.
func listen(ctx context.Context, cfg *config.Config, log *slog.Logger) (listener net.Listener, certificate *certs.Keeper, err error) {
	if cfg.TLSCert != "" {
		if certificate, err = certs.Load(cfg.TLSCert, cfg.TLSKey, log); err != nil {
			return nil, nil, err
		}
	}
	if listener, err = new(net.ListenConfig).Listen(ctx, "tcp", cfg.Listen); err != nil {
		return nil, nil, fmt.Errorf("%w; is a daemon running already? --listen chooses another address", err)
	}
	if certificate != nil {
		listener = tls.NewListener(listener, certificate.ServerConfig())
	}
	return listener, certificate, nil
}

// serverLog takes what net/http has to say.
type serverLog struct{ *slog.Logger }

func (l serverLog) Write(line []byte) (int, error) {
	text, level := strings.TrimSpace(string(line)), slog.LevelWarn
	if strings.HasPrefix(text, "http: TLS handshake error") {
		level = slog.LevelDebug // every TCP health check causes one
	}
	l.Log(context.Background(), level, text)
	return len(line), nil
}
