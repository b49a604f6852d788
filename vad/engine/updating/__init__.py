"""Teaching a fitted model more normal video and dismissed events, without its first training video."""
