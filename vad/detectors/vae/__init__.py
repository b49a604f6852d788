"""Detector `vae`: a convolutional VAE's mean map, scored by a Gaussian at each location (Xu et al.)."""
