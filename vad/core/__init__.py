"""Errors, logging, settings, atomic writes, locks and the tensor file."""
