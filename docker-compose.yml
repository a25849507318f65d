# Five independent Redis masters for development, matching config/redfence.yaml:
#   docker compose up --detach --wait
#   redfence --config config/redfence.yaml init   # waits 60 s; add --new the first time only
# They have no password, so they are published on loopback only. In production, give each node a
# machine of its own. REDFENCE_IMAGE names another image.

x-node: &node
  image: ${REDFENCE_IMAGE:-redis:8}
  # A restarted node never votes on what it saved. The snapshot keeps the roster, so that the
  # cluster needs no second `init` after all five were stopped: `redfence ready` brings it back in
  # 60 s. A snapshot that fails must not stop locking.
  command: >-
    redis-server
    --protected-mode no
    --maxmemory 512mb
    --maxmemory-policy noeviction
    --appendonly no
    --save 60 1
    --stop-writes-on-bgsave-error no
  restart: unless-stopped
  healthcheck:
    test: [CMD, redis-cli, -e, ping]
    interval: 2s
    timeout: 2s
    retries: 5

services:
  redis-1:
    <<: *node
    ports: ["127.0.0.1:7001:6379"]
    volumes: ["redis-1:/data"]
  redis-2:
    <<: *node
    ports: ["127.0.0.1:7002:6379"]
    volumes: ["redis-2:/data"]
  redis-3:
    <<: *node
    ports: ["127.0.0.1:7003:6379"]
    volumes: ["redis-3:/data"]
  redis-4:
    <<: *node
    ports: ["127.0.0.1:7004:6379"]
    volumes: ["redis-4:/data"]
  redis-5:
    <<: *node
    ports: ["127.0.0.1:7005:6379"]
    volumes: ["redis-5:/data"]

volumes:
  redis-1:
  redis-2:
  redis-3:
  redis-4:
  redis-5:
