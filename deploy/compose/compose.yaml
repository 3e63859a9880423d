# Two replicas behind nginx, with run state in Valkey and the trace in PostgreSQL. docs/deploy.md lists the variables.
name: tooltap

x-replica: &replica
  build:
    context: ../..
    dockerfile: deploy/Dockerfile
  command:
    - serve
    - --policy=/etc/tooltap/policy/policy.toml
    - --upstream=${TOOLTAP_UPSTREAM:?the URL of the tool server}
    - --listen=0.0.0.0:7410
    - --allow-host=${TOOLTAP_HOST:-localhost}
    - --admin-listen=0.0.0.0:7412
    - --state=redis://valkey:6379
    - --trace=postgres://tooltap@postgres:5432/tooltap?sslmode=disable
    - --spool=/var/lib/tooltap/spool
    - --drain=25s
    - --log-format=json
  environment:
    TOOLTAP_ADMIN_TOKEN: ${TOOLTAP_ADMIN_TOKEN:?}
    TOOLTAP_TRACE_KEY: ${TOOLTAP_TRACE_KEY:?}
    TOOLTAP_STATE_PASSWORD: ${TOOLTAP_STATE_PASSWORD:?}
    PGPASSWORD: ${PGPASSWORD:?}
  depends_on:
    valkey: { condition: service_healthy }
    postgres: { condition: service_healthy }
  networks: [front, stores]
  # Longer than --drain.
  stop_grace_period: 35s
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  ulimits:
    nofile: 65536

# The folder, since a mounted file stays the old one when an editor replaces it.
x-policy: &policy
  type: bind
  source: ${TOOLTAP_POLICY_DIR:?the folder that holds policy.toml}
  target: /etc/tooltap/policy
  read_only: true

services:
  nginx:
    image: nginx:1.31-alpine
    ports: ["127.0.0.1:7410:7410"]
    volumes: ["./nginx.conf:/etc/nginx/conf.d/default.conf:ro"]
    depends_on: [tooltap-1, tooltap-2]
    networks: [front]
    stop_grace_period: 35s
    restart: unless-stopped

  tooltap-1:
    <<: *replica
    ports: ["127.0.0.1:7421:7412"]
    volumes: [*policy, "spool-1:/var/lib/tooltap"]

  tooltap-2:
    <<: *replica
    ports: ["127.0.0.1:7422:7412"]
    volumes: [*policy, "spool-2:/var/lib/tooltap"]

  valkey:
    image: valkey/valkey:9.1-alpine
    # When it is full it refuses, which tooltap reports. An eviction would lose a run's aliases in silence.
    command:
      - valkey-server
      - --requirepass
      - ${TOOLTAP_STATE_PASSWORD:?}
      - --appendonly
      - "yes"
      - --maxmemory
      - 1gb
      - --maxmemory-policy
      - noeviction
    environment:
      REDISCLI_AUTH: ${TOOLTAP_STATE_PASSWORD:?}
    healthcheck:
      test: [CMD, valkey-cli, -e, -p, "6379", ping]
      interval: 2s
      retries: 30
    volumes: ["valkey:/data"]
    networks: [stores]
    restart: unless-stopped

  postgres:
    image: postgres:18-alpine
    environment:
      POSTGRES_USER: tooltap
      POSTGRES_DB: tooltap
      POSTGRES_PASSWORD: ${PGPASSWORD:?}
    healthcheck:
      # Over TCP, which the server that runs during the image's first set-up does not offer.
      test: [CMD, pg_isready, -h, 127.0.0.1, -p, "5432", -U, tooltap]
      interval: 2s
      retries: 30
    volumes: ["postgres:/var/lib/postgresql"]
    networks: [stores]
    restart: unless-stopped

networks:
  front:
  # Nothing on it is encrypted, so it has no way out.
  stores:
    internal: true

volumes:
  spool-1:
  spool-2:
  valkey:
  postgres:
