# Two replicas of one folder, and a trainer that reads from both. From the repository's root:
#
#   export KIO_TOKEN=$(openssl rand -hex 32)
#   docker compose -f docker/compose.yaml up --build
#
# DATA names the folder to serve, and DATA_DIR a Kaldi data dir inside it. The default is the bundled sample.
name: kio

x-image: &image
  build:
    context: ..
    dockerfile: docker/Dockerfile
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-replica: &replica
  <<: *image
  environment:
    KIO_TOKEN_FILE: /run/secrets/tokens
  secrets: [tokens]
  volumes:
    - type: bind
      source: ${DATA:-../kio_server/cli/sample}
      target: /data
      read_only: true
  restart: unless-stopped

services:
  data1: *replica
  data2: *replica
  trainer:
    <<: *image
    entrypoint: [python, /trainer.py]
    command: ["kio://data1+data2/${DATA_DIR:-}"]
    environment:
      KIO_TOKEN: ${KIO_TOKEN:?set it to a secret of your choice}
    volumes:
      - ./trainer.py:/trainer.py:ro
    healthcheck:
      disable: true
    depends_on:
      data1: {condition: service_healthy}
      data2: {condition: service_healthy}

secrets:
  tokens:
    environment: KIO_TOKEN
