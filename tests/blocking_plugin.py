"""A detector that waits while the file `block` exists beside it, so that a test can interrupt it at a known point."""

import os
import time
from pathlib import Path

from vad.detectors import Detector, DetectorDeclaration, DetectorSettings, Step


class BlockingDetector(Detector):
    def compute_anomaly_maps(self, frames):
        while len(frames) > 1 and Path(__file__).with_name("block").exists():
            Path(__file__).with_name(f"blocked-{os.getpid()}").touch()
            time.sleep(0.02)
        return frames[:, ::4, ::4]


DETECTOR = DetectorDeclaration("blocking", DetectorSettings, (Step("fit_blocking", lambda _: {}),), BlockingDetector)
