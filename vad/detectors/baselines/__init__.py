"""Baselines that a learned detector must beat."""
