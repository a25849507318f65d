# The five nodes of docker-compose.yml. Every key is described in docs/configuration.md.
nodes:
  - 127.0.0.1:7001
  - 127.0.0.1:7002
  - 127.0.0.1:7003
  - 127.0.0.1:7004
  - 127.0.0.1:7005

# The defaults:
# namespace: default
# timeout: 1s
# drift_factor: 0.01
# plain_keys: false
