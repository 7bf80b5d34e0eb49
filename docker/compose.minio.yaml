# Adds a MinIO to compose.yaml. The folder in DATA is copied into it, and the replicas serve the bucket:
#
#   export KIO_TOKEN=$(openssl rand -hex 32) S3_SECRET=$(openssl rand -hex 32)
#   docker compose -f docker/compose.yaml -f docker/compose.minio.yaml up --build
x-replica: &replica
  command: [serve, "s3://speech"]
  environment:
    AWS_ENDPOINT_URL: http://minio:9000
    AWS_ALLOW_HTTP: "true"
    AWS_REGION: us-east-1
    AWS_ACCESS_KEY_ID: kio
    AWS_SECRET_ACCESS_KEY: ${S3_SECRET}
  depends_on:
    upload: {condition: service_completed_successfully}

services:
  data1: *replica
  data2: *replica
  minio:
    image: ${MINIO_IMAGE:-minio/minio}
    command: [server, /objects]
    environment:
      MINIO_ROOT_USER: kio
      MINIO_ROOT_PASSWORD: ${S3_SECRET:?set it to a secret of your choice}
    healthcheck:
      test: [CMD, mc, ready, local]
      interval: 2s
  upload:
    image: ${MINIO_IMAGE:-minio/minio}
    entrypoint: [sh, -c, "mc mb --ignore-existing store/speech && mc mirror --overwrite /data store/speech"]
    environment:
      MC_HOST_store: http://kio:${S3_SECRET}@minio:9000
    volumes:
      - type: bind
        source: ${DATA:-../kio_server/cli/sample}
        target: /data
        read_only: true
    depends_on:
      minio: {condition: service_healthy}
