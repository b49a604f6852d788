"""The members of `pace_dino`, and their weights."""

from vad.detectors.common.ensemble import declare_ensemble

DETECTOR = declare_ensemble("pace_dino", {"pace": 1.0, "dino": 1.0}, height=1.5)
