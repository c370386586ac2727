# The daemon's image. Its context is a folder with the two Linux binaries: bin/
# after `make build`, or a release archive's. Only the certificate authorities
# come from BASE, which must also have a shell.
ARG BASE=python:3.12-slim
FROM ${BASE} AS base
USER root
RUN install -D -m 644 /etc/ssl/certs/ca-certificates.crt /out/etc/ssl/certs/ca-certificates.crt && \
    echo 'kernelboxd:x:65532:65532::/var/lib/kernelboxd:/sbin/nologin' >/out/etc/passwd && \
    install -d -m 700 /data/kernelboxd

FROM scratch
COPY --from=base /out/ /
COPY --from=base --chown=65532:65532 /data/ /var/lib/
# On Docker, the daemon builds sandbox images from the guest beside it.
COPY kernelbox-guest kernelboxd /usr/local/bin/
ENV KERNELBOX_LISTEN=0.0.0.0:8080 KERNELBOX_DATA_DIR=/var/lib/kernelboxd
USER 65532:65532
EXPOSE 8080
ENTRYPOINT ["/usr/local/bin/kernelboxd"]
CMD ["serve"]
