"""Detector `pace`: a small network trained on pseudo-anomalies that are made from the normal video."""
