# This image has never been built: see docs/operate/operations.md.
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo install --locked --path . --root /built

FROM node:22-bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --system --uid 10001 --create-home --home-dir /var/lib/countersign countersign \
    && install -d -o countersign /var/cache/countersign /var/lib/countersign-state
COPY --from=build /built/bin/countersign /usr/local/bin/
USER 10001
ENV COUNTERSIGN_CACHE=/var/cache/countersign COUNTERSIGN_STATE_DIR=/var/lib/countersign-state COUNTERSIGN_LOG_FORMAT=json
WORKDIR /var/lib/countersign
# This installs PayPal's server, so that a container starts without a download. The gateway.toml
# that it writes is on the simulator; mount your own folder over this one. The image holds no ledger,
# so that a live gateway whose volume is missing does not start on an empty one.
RUN countersign init && rm countersign.db*
# The ledger, and apart from it its latest head, must outlive the container. Run it with
# --stop-timeout 90, so that calls in flight can end.
VOLUME ["/var/lib/countersign", "/var/lib/countersign-state"]
EXPOSE 8700
ENTRYPOINT ["countersign"]
CMD ["serve", "--http", "0.0.0.0:8700"]
