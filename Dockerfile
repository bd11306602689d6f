FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    cargo build --release --locked -p pacer \
    && scripts/image.sh --rootfs target/release/pacer /rootfs

# scripts/image.sh makes this same stage with no container engine; change the two together.
FROM scratch
LABEL org.opencontainers.image.title="Pacer" \
      org.opencontainers.image.description="A Kubernetes operator for GitHub Actions runners" \
      org.opencontainers.image.licenses="Apache-2.0"
COPY --from=build /rootfs /
# A number, so that the kubelet can verify runAsNonRoot.
USER 65532:65532
ENTRYPOINT ["/pacer"]
CMD ["run"]
