"""Long measurements. docs/results.md and docs/speed.md say how to run them."""
