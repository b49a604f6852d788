"""The `vad` command."""
