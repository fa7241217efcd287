# An override of docker-compose.yml. The host needs the NVIDIA Container Toolkit.
services:
  fewsight:
    build:
      args: {VARIANT: cuda}
    image: fewsight:cuda
    environment:
      FEWSIGHT_DEVICE: cuda # `auto` would hide a missing GPU
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: 1, capabilities: [gpu]}]
