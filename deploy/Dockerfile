# From the repository's root:  docker build -f deploy/Dockerfile -t tpubridge .
#
# The image holds libtpu, which is under the Google Cloud terms of service. Keep it private.

FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo install --locked --path client/cli --root /opt/tpubridge

# Plugins are fetched now, with pip, so that the server needs neither Python nor a package index.
FROM python:3.12-slim-bookworm AS plugins
# Versions of libtpu to hold besides the default, separated by spaces.
ARG LIBTPU=""
COPY --from=build /opt/tpubridge/bin /opt/tpubridge/bin
ENV PATH=/opt/tpubridge/bin:$PATH XDG_CACHE_HOME=/opt/tpubridge/share PIP_NO_CACHE_DIR=1
RUN tpubridge cache fetch-plugins \
    && for version in $LIBTPU; do tpubridge cache fetch-plugins --libtpu "$version" || exit; done \
    && chmod -R a+rX /opt/tpubridge

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates libstdc++6 \
    && rm -rf /var/lib/apt/lists/* \
    && install -d -o 65532 -g 65532 /var/cache/tpubridge
COPY --from=plugins /opt/tpubridge /opt/tpubridge
ENV PATH=/opt/tpubridge/bin:$PATH \
    XDG_CACHE_HOME=/opt/tpubridge/share \
    TPUBRIDGE_CACHE=/var/cache/tpubridge \
    TPUBRIDGE_LISTEN=0.0.0.0:50051
USER 65532:65532
EXPOSE 50051
ENTRYPOINT ["tpubridge"]
CMD ["serve"]
