"""The largest inputs that are accepted."""

import os
import sys

MAX_IMAGE_PIXELS = 8192 * 8192
IMAGE_TOO_LARGE_MESSAGE = "exceeds the limit of 8192x8192 pixels; scale it down"
MAX_LABEL_BYTES = 20_000_000
MAX_LABEL_ROWS = 100_000
MAX_SCORE_BYTES = 500_000_000
MAX_SCORED_FRAMES = 20_000_000
MAX_YAML_BYTES = 1_000_000
MAX_YAML_NODES = 100_000
MAX_YAML_DEPTH = 20

OPENCV_LIMIT_VARIABLE = "OPENCV_IO_MAX_IMAGE_PIXELS"
# OpenCV refuses a large image by its header if this is set before it is imported. Otherwise Pillow reads the header.
IS_OPENCV_LIMITED = "cv2" not in sys.modules and os.getenv(OPENCV_LIMIT_VARIABLE) in (None, str(MAX_IMAGE_PIXELS))
