"""Decoding a scene's normal video into a frame store."""
