"""Fitting, calibration, and batch, cluster and live scoring."""
