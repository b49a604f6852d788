"""Metrics and the regression gate."""
