# From the repository's root: docker build --file deploy/Dockerfile --tag NAME .

FROM docker.io/library/rust:1.95-trixie AS build
WORKDIR /src
COPY . .
# jemalloc fails on larger pages than it was built for, and an ARM node may have pages of 64 KiB.
ENV AARCH64_UNKNOWN_LINUX_GNU_JEMALLOC_SYS_WITH_LG_PAGE=16
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    cargo build --locked --release --bin skilldesk \
    && install --strip target/release/skilldesk /skilldesk

# The same Debian release as above, so the same glibc. It has libgcc and the public CAs, and no shell.
FROM gcr.io/distroless/cc-debian13:nonroot
COPY --from=build /skilldesk /usr/local/bin/skilldesk
# A number, since Kubernetes cannot tell that a name is not root.
USER 65532:65532
EXPOSE 7420 7421 7422
ENTRYPOINT ["/usr/local/bin/skilldesk"]
CMD ["--help"]
