"""The DVC pipeline: its stages, its generated files, and the projects that `vad init` creates."""
