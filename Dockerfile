FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    cargo build --release --locked -p pacer \
    && install -D target/release/pacer /rootfs/pacer

# All that the binary needs around it: its shared libraries, CA certificates and /tmp. /manager is ARC's command.
RUN ldd /rootfs/pacer | grep -o '/[^ ]*' | xargs cp --parents --dereference --target-directory /rootfs \
    && install -D -m 644 /etc/ssl/certs/ca-certificates.crt /rootfs/etc/ssl/certs/ca-certificates.crt \
    && install -d -m 1777 /rootfs/tmp \
    && ln -s pacer /rootfs/manager

FROM scratch
LABEL org.opencontainers.image.title="Pacer" \
      org.opencontainers.image.description="A Kubernetes operator for GitHub Actions runners" \
      org.opencontainers.image.licenses="Apache-2.0"
COPY --from=build /rootfs /
# A number, so that the kubelet can verify runAsNonRoot.
USER 65532:65532
ENTRYPOINT ["/pacer"]
CMD ["run"]
