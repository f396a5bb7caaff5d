# PostgreSQL, two API replicas on the ports 8000 and 8001, and a trainer.
# Set POLICYSERVE_TOKEN and POSTGRES_PASSWORD (letters and digits: it goes into a URL), then `docker compose up`.
x-registry: &registry
  POLICYSERVE_DATABASE_URL: postgresql://policyserve:${POSTGRES_PASSWORD:?}@postgres/policyserve
  POLICYSERVE_SNAPSHOT_URL: /data/snapshots

x-member: &member
  restart: unless-stopped
  stop_grace_period: 30s
  # Replicas need the snapshots only to remove those of a deleted job.
  volumes: [data:/data]
  depends_on:
    postgres: {condition: service_healthy}

x-replica: &replica
  <<: *member
  build: {context: ., target: serving}
  environment:
    <<: *registry
    POLICYSERVE_TOKEN: ${POLICYSERVE_TOKEN:?}
    POLICYSERVE_QUERY_TOKEN: ${POLICYSERVE_QUERY_TOKEN:-}
    POLICYSERVE_RECORD_TOKEN: ${POLICYSERVE_RECORD_TOKEN:-}

services:
  postgres:
    image: postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_USER: policyserve
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?}
    volumes: [registry:/var/lib/postgresql/data]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, policyserve]
      interval: 2s
      retries: 30

  replica-1:
    <<: *replica
    ports: ["127.0.0.1:8000:8000"]

  replica-2:
    <<: *replica
    ports: ["127.0.0.1:8001:8000"]

  trainer:
    <<: *member
    build: {context: ., target: full}
    command: [trainer]
    environment: *registry
    healthcheck: {disable: true}

volumes:
  registry:
  data:
