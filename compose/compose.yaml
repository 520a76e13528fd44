# Sandpit for a team, on one machine. See docs/deployment.md.
#
#     docker compose up --detach
#     docker compose exec sandpit sandpit token laptop

name: sandpit

services:
  sandpit:
    image: ${SANDPIT_MANAGER_IMAGE:-sandpit-manager}
    pull_policy: never
    build:
      context: ..
      dockerfile: images/manager/Dockerfile
    # The container's ports are published on the host's loopback, where plain HTTP is safe. With
    # SANDPIT_ADDRESS, the flag withdraws that permission unless SANDPIT_PLAIN_HTTP is set too.
    command: serve ${SANDPIT_ADDRESS:+--plain-http ${SANDPIT_PLAIN_HTTP:-false}}
    restart: unless-stopped
    # Longer than SANDPIT_DRAIN_TIMEOUT, and the removal of containers that follows it.
    stop_grace_period: 75s
    healthcheck:
      test: [CMD, sandpit, health]
      interval: 5s
      retries: 12
    ports:
      - ${SANDPIT_ADDRESS:-127.0.0.1}:8080:8080 # MCP
      - ${SANDPIT_ADDRESS:-127.0.0.1}:8081:8081 # sandboxes' services
    environment:
      FILES_DIR: /files
      SANDPIT_PLAIN_HTTP: "true"
    volumes:
      - ${DOCKER_SOCKET:-/var/run/docker.sock}:/var/run/docker.sock
      - config:/etc/sandpit
      - state:/var/lib/sandpit
      - cache:/var/cache/sandpit
      - files:/files

volumes:
  config:
  state:
  cache:
  files:
