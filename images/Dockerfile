# Turns any Debian- or Ubuntu-like base into a sandbox image. The daemon supplies
# the context (context.go). Steps go from the slowest and most stable to the
# quickest, and use nothing that needs BuildKit.
ARG BASE
FROM ${BASE}
USER root
SHELL ["/bin/sh", "-euc"]

ENV LANG=C.UTF-8 \
    SSL_CERT_FILE=/etc/ssl/certs/ca-certificates.crt \
    CURL_CA_BUNDLE=/etc/ssl/certs/ca-certificates.crt \
    REQUESTS_CA_BUNDLE=/etc/ssl/certs/ca-certificates.crt \
    PIP_CERT=/etc/ssl/certs/ca-certificates.crt

COPY ca-bundle.crt setup/system.sh /opt/kernelbox/build/
RUN sh /opt/kernelbox/build/system.sh

COPY requirements.txt setup/pip-install.sh /opt/kernelbox/build/
RUN sh /opt/kernelbox/build/pip-install.sh --requirement /opt/kernelbox/build/requirements.txt

COPY extra-apt.txt extra-pip.txt index-digest.txt setup/extras.sh setup/user.sh /opt/kernelbox/build/
RUN sh /opt/kernelbox/build/extras.sh; sh /opt/kernelbox/build/user.sh

# Numerical libraries would otherwise start a thread for each of the host's
# cores, and threads count against the pid limit.
ENV HOME=/home/user \
    PATH=/home/user/.local/bin:$PATH \
    PYTHONUNBUFFERED=1 \
    OMP_NUM_THREADS=1 \
    OPENBLAS_NUM_THREADS=1
WORKDIR /workspace
HEALTHCHECK NONE
ENTRYPOINT ["/usr/local/bin/kernelbox-guest"]

COPY launcher/ /opt/kernelbox/
RUN python3 -m compileall -q /opt/kernelbox
USER 1000:1000
COPY kernelbox-guest /usr/local/bin/
