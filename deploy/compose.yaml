# MODELS=/srv/models MODEL=model.gguf MORAINE_API_KEY=… docker compose -f deploy/compose.yaml up

name: moraine

services:
  moraine:
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    command:
      - /models/${MODEL:?name a GGUF file in MODELS}
      - --context=${CONTEXT:-32768}
      # Without this, a container that cannot reach its GPU would serve from the CPU.
      - --device=cuda
    environment:
      MORAINE_API_KEY: ${MORAINE_API_KEY:?choose a key}
    volumes:
      - ${MODELS:?name the folder of the model}:/models:ro
    ports:
      - 127.0.0.1:8080:8080
    ulimits:
      memlock: -1
    init: true
    restart: unless-stopped
    # Requests get 60 s to finish after SIGTERM, and then the model is freed.
    stop_grace_period: 90s
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: 1
              capabilities: [gpu]
