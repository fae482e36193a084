# The stock image. From the repository's root: docker build -f deploy/Dockerfile -t hostpool:0.1.0 .
# Set RUNTIME_IMAGE to give `exec` stages another language, such as python:3.13-slim. It needs glibc 2.36 or later.
ARG BUILD_IMAGE=docker.io/library/rust:1.95-bookworm
ARG RUNTIME_IMAGE=docker.io/library/debian:bookworm-slim

FROM ${BUILD_IMAGE} AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    cargo build --locked --release --bins \
    && mkdir /out \
    && cp target/release/hostpool target/release/hostpool-operator /out/

FROM ${RUNTIME_IMAGE}
LABEL org.opencontainers.image.title="hostpool" \
      org.opencontainers.image.licenses="MIT OR Apache-2.0"
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /out/ /usr/local/bin/
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/hostpool"]
CMD ["--help"]
