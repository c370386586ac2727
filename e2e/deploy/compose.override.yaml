# For an engine with no bridge: the two containers share a loopback, and nothing is published.
services:
  kernelboxd:
    network_mode: service:redis
    hostname: !reset null
    networks: !reset []
    ports: !reset []
    healthcheck: { interval: 1s }
  redis:
    network_mode: none
    networks: !reset []
    extra_hosts: ["redis:127.0.0.1"]
