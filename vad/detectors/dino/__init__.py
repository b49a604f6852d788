"""Detector `dino`: DINOv2 tokens of the foreground, scored against those of the normal video."""
