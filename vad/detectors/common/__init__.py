"""What all detectors share: the contract, the registry, the fitted state and the training loop."""
