"""Scene layouts on disk, their labels, and the synthetic demo scene."""
