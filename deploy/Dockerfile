# From the top of the checkout: docker build -f deploy/Dockerfile -t tooltap .
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked \
    && deploy/image-root target/release/tooltap /image \
    && mkdir /empty

FROM scratch
COPY --from=build /image /
# A new volume takes its owner from the folder that it covers.
COPY --from=build --chown=65532:65532 /empty /var/lib/tooltap
ENV HOME=/var/lib/tooltap
# A number, so that Kubernetes can tell that it is not root.
USER 65532:65532
EXPOSE 7410 7412
ENTRYPOINT ["/usr/local/bin/tooltap"]
CMD ["--help"]
