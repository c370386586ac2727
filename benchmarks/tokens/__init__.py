"""The token audit: what a conversation costs with each of three tools."""
