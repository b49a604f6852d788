"""Live sources: network streams and local cameras."""
