"""What `make bench` and `make token-audit` run."""
