"""Finding, decoding and encoding video files and image sequences."""
