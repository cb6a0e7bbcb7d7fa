# A relay with Redis, Postgres and S3, behind Caddy. It needs a .env beside this file with
# RELAY_DOMAIN, POSTGRES_PASSWORD and BUCKET_SECRET_KEY; the relay's other settings may go there too,
# except those that are fixed below.
name: wiltkey

services:
  caddy:
    image: caddy:2
    restart: unless-stopped
    environment:
      RELAY_DOMAIN: ${RELAY_DOMAIN:?set RELAY_DOMAIN in .env}
      RELAY_UPSTREAM: relay:8090
    # IPv4 only: Docker would hand IPv6 clients to this network all under its gateway's address.
    ports: ["0.0.0.0:80:80", "0.0.0.0:443:443"]
    volumes:
      - ./Caddyfile:/etc/caddy/Caddyfile:ro
      - caddy:/data
    ulimits: {nofile: 524288}
    networks:
      edge: {ipv4_address: &proxy 172.29.80.2}

  relay:
    build: ..
    restart: unless-stopped
    env_file: .env
    environment:
      # Caddy and the volume rely on these three, whatever a .env from another setup says.
      PORT: 8090
      WK_BIND: 0.0.0.0
      WK_DATA_DIR: /data
      WK_TRUSTED_PROXIES: *proxy
      WK_ADMIN_ADDR: 0.0.0.0:8091
      REDIS_ADDR: redis:6379
      POSTGRES_URL: postgres://wiltkey@postgres:5432/wiltkey?sslmode=disable
      # Outside the URL, a password needs no percent-encoding.
      PGPASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD in .env}
      BUCKET_ENDPOINT: http://s3:9000
      BUCKET_ACCESS_KEY: wiltkey
      BUCKET_SECRET_KEY: ${BUCKET_SECRET_KEY:?set BUCKET_SECRET_KEY in .env}
      # The relay cannot see how full the stores' disks are.
      WK_MAX_STORAGE: ${WK_MAX_STORAGE:-10GB}
    ports: ["127.0.0.1:8091:8091"]
    volumes: ["relay:/data"]
    ulimits: {nofile: 524288}
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    stop_grace_period: 2m
    # The relay starts without its stores, but must stop before them.
    depends_on: [redis, postgres, s3]
    networks: [edge, stores]

  redis:
    image: redis:7
    restart: unless-stopped
    command: redis-server --appendonly yes --appendfsync always --maxmemory 512mb --maxmemory-policy noeviction --save ""
    volumes: ["redis:/data"]
    networks: [stores]

  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: wiltkey
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD}
    volumes: ["postgres:/var/lib/postgresql/data"]
    networks: [stores]

  s3:
    image: quay.io/minio/minio:RELEASE.2025-01-20T14-49-07Z
    restart: unless-stopped
    command: server /data
    environment:
      MINIO_ROOT_USER: wiltkey
      MINIO_ROOT_PASSWORD: ${BUCKET_SECRET_KEY}
      MINIO_BROWSER: "off"
      MINIO_UPDATE: "off"
    volumes: ["s3:/data"]
    networks: [stores]

networks:
  edge:
    ipam:
      # Other containers get addresses from the upper half, so none can take Caddy's.
      config: [{subnet: 172.29.80.0/24, ip_range: 172.29.80.128/25}]
  stores:
    internal: true

volumes:
  caddy:
  relay:
  redis:
  postgres:
  s3:
