"""The stateful half of scoring: thresholds, tracking, camera health, and the monitor that combines them."""
