# From the repository's root:  docker build -f docker/Dockerfile -t kio .

# Any Debian or Ubuntu image whose python3 package is 3.10 or later.
ARG BASE=debian:bookworm-slim

FROM ${BASE} AS runtime
# The base's release sets the versions: a pin would break at the next security update.
# hadolint ignore=DL3008
RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends python3 \
 && rm -rf /var/lib/apt/lists/*

FROM runtime AS build
# hadolint ignore=DL3008
RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        gcc libc6-dev libpython3-dev python3-venv \
 && rm -rf /var/lib/apt/lists/* \
 && /usr/bin/python3 -m venv /opt/kio
COPY . /source
# The kernels are optional to pip, so only importing them shows that they were built.
RUN /opt/kio/bin/pip install --no-cache-dir '/source[s3]' \
 && /opt/kio/bin/python -c "import kio_client.kernels._native, kio_server.engine.codecs.kernels._native" \
 && /opt/kio/bin/pip uninstall --yes pip setuptools

FROM runtime
COPY --from=build /opt/kio /opt/kio
ENV PATH=/opt/kio/bin:$PATH \
    KIO_HOST=0.0.0.0 \
    KIO_PORT=7150
# A number, so that Kubernetes can tell that it is not root.
USER 7150:7150
EXPOSE 7150
HEALTHCHECK --interval=15s --timeout=10s --start-period=15s \
    CMD ["sh", "-c", "exec kio health kio://127.0.0.1:$KIO_PORT"]
ENTRYPOINT ["kio"]
CMD ["serve", "/data"]
