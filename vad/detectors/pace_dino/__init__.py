"""Detector `pace_dino`: the ensemble of `pace` and `dino`."""
