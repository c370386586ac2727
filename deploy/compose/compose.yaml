# The daemon and Redis on one Docker host. docs/deploy.md says how to start it.
name: kernelboxd

x-hardened: &hardened
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging:
    driver: json-file
    options: { max-size: 10m, max-file: "3" }

services:
  kernelboxd:
    <<: *hardened
    image: ${KERNELBOXD_IMAGE:-kernelboxd:local}
    # The host's name is part of a replica's, so a new container has the sessions back at once.
    hostname: kernelboxd
    environment:
      KERNELBOX_CONFIG: /etc/kernelboxd/kernelboxd.yaml
      KERNELBOX_API_KEY: ${KERNELBOX_API_KEY:?set it to a random key, such as from openssl rand -hex 32}
      KERNELBOX_REDIS_URL: redis://:${REDIS_PASSWORD:?set it to random letters and digits}@redis:6379
    # Sandboxes are this container's siblings. Whoever holds the socket is root on the host.
    group_add: ["${DOCKER_GID:?set it to the id of the group that owns /var/run/docker.sock}"]
    volumes:
      - /var/run/docker.sock:/var/run/docker.sock
      - ./config:/etc/kernelboxd:ro
      - checkpoints:/var/lib/kernelboxd
    ports: ["${KERNELBOXD_PUBLISH:-127.0.0.1:8080}:8080"]
    networks: [default, store]
    depends_on:
      redis: { condition: service_healthy }
    healthcheck:
      test: [CMD, kernelboxd, ls]
      interval: 10s
      timeout: 10s
      start_period: 15m # the first start builds the sandbox image
    stop_grace_period: 75s # drain-timeout, and the time to hand the sessions over

  redis:
    <<: *hardened
    image: ${REDIS_IMAGE:-redis:7}
    user: redis
    # A write is on disk before it is acknowledged, and no key is ever evicted.
    command: >-
      redis-server --dir /data --appendonly yes --appendfsync always --save ""
      --maxmemory-policy noeviction --requirepass ${REDIS_PASSWORD}
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD}
    volumes: ["redis:/data"]
    networks: [store]
    healthcheck:
      test: [CMD, redis-cli, -e, ping]
      interval: 2s
      timeout: 10s
      start_period: 5m

networks:
  store: { internal: true }

volumes:
  checkpoints:
  redis:
