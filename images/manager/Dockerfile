# The manager alone, with no shell and no npm. Build it from the top of the repository.
# BASE is the Debian or Ubuntu image with GCC 16 that compiles it and supplies its libraries.
ARG BASE=gcc:16
FROM $BASE AS build

RUN apt-get update \
    && apt-get install -y --no-install-recommends make pkg-config libc6-dev ca-certificates \
        libcurl4-openssl-dev libjansson-dev libarchive-dev libuv1-dev libglib2.0-dev libssl-dev \
        zlib1g-dev openssh-client tini

WORKDIR /source
COPY . .
RUN make --silent --jobs "$(nproc)" LDFLAGS=-s && images/manager/assemble /image

FROM scratch
COPY --from=build /image /
# A new volume inherits this owner. A directory that root does not own can be mounted in sandboxes.
COPY --from=build --chown=65532:65532 /image/home/sandpit /files

# Home is not /root: people mount FILES_DIR there, and what a sandbox writes must not be read as
# the manager's own .npmrc, .docker or .ssh.
ENV SANDPIT_IN_IMAGE=1 \
    HOME=/home/sandpit \
    XDG_CONFIG_HOME=/etc \
    XDG_STATE_HOME=/var/lib \
    XDG_CACHE_HOME=/var/cache \
    SANDPIT_LISTEN=0.0.0.0:8080

# Process 1 inherits orphans, and ignores the signals that terminate a manager whose engine has stalled.
ENTRYPOINT ["tini", "-s", "--", "sandpit"]
CMD ["mcp"]
