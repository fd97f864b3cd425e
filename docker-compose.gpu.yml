# docker compose -f docker-compose.yml -f docker-compose.gpu.yml up
# The host needs NVIDIA's driver and container toolkit.
services:
  worker:
    environment:
      # If the GPU cannot be used, each run then says why.
      WELT_DEVICE: cuda
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: 1
              capabilities: [gpu]
