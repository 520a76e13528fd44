# Sandpit on every node of a Docker Swarm. See docs/deployment.md.
#
#     SANDPIT_CONFIG=config.json sandpit token laptop
#     openssl rand -hex 32 >cluster.key
#     cp /path/to/fullchain.pem cert.pem && cp /path/to/privkey.pem key.pem
#     docker stack deploy --compose-file stack.yaml sandpit

version: "3.8"

services:
  sandpit:
    image: ${SANDPIT_MANAGER_IMAGE:-sandpit-manager}
    command: serve
    stop_grace_period: 75s
    healthcheck:
      test: [CMD, sandpit, health]
      interval: 5s
      retries: 12 # do not restart a manager only because its machine is busy
    deploy:
      mode: global
      endpoint_mode: dnsrr
      restart_policy:
        delay: 1s
      update_config:
        parallelism: 1
        failure_action: rollback
    # Each node's ports reach its own manager, which forwards requests for other nodes.
    ports:
      - { mode: host, published: 8080, target: 8080 } # MCP
      - { mode: host, published: 8081, target: 8081 } # sandboxes' services
    environment:
      SANDPIT_CONFIG: /run/secrets/config
      SANDPIT_CLUSTER_KEY_FILE: /run/secrets/cluster-key
      SANDPIT_TLS_CERT: /run/secrets/tls-cert
      SANDPIT_TLS_KEY: /run/secrets/tls-key
      SANDPIT_PEERS: tasks.sandpit:7900
      FILES_DIR: /files
    secrets:
      - config
      - cluster-key
      - tls-cert
      - tls-key
    # Every node has volumes of its own. `state` holds its name, so it must never be shared.
    volumes:
      - ${DOCKER_SOCKET:-/var/run/docker.sock}:/var/run/docker.sock
      - state:/var/lib/sandpit
      - cache:/var/cache/sandpit
      - files:/files

secrets:
  # A secret cannot change, so each revision of the settings or the certificate is a new one.
  config:
    file: config.json
    name: sandpit-config-${SANDPIT_REVISION:-1}
  cluster-key:
    file: cluster.key
  tls-cert:
    file: cert.pem
    name: sandpit-tls-cert-${SANDPIT_REVISION:-1}
  tls-key:
    file: key.pem
    name: sandpit-tls-key-${SANDPIT_REVISION:-1}

volumes:
  state:
  cache:
  files:
