"""Reading image files."""

from pathlib import Path
from typing import Self

import cv2
import numpy as np

from vad.core.errors import UnreadableClipError
from vad.core.limits import IMAGE_TOO_LARGE_MESSAGE, IS_OPENCV_LIMITED, MAX_IMAGE_PIXELS

TIFF_SUFFIXES = (".tif", ".tiff")

cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)


def read_image(path: Path, keep_alpha: bool = False) -> np.ndarray | None:
    """Return a gray, RGB or RGBA image at its own bit depth, or None if the file's content cannot be decoded."""
    content = path.read_bytes()
    if not IS_OPENCV_LIMITED:
        _check_header_size(path)
    flags = cv2.IMREAD_UNCHANGED if keep_alpha else cv2.IMREAD_ANYCOLOR | cv2.IMREAD_ANYDEPTH
    try:
        image = cv2.imdecode(np.frombuffer(content, np.uint8), flags)
    except cv2.error as error:
        if "CV_IO_MAX_IMAGE" in str(error):
            raise UnreadableClipError(f"{path} {IMAGE_TOO_LARGE_MESSAGE}") from None
        return None
    if image is None or image.ndim == 2:
        return image
    return cv2.cvtColor(image, cv2.COLOR_BGRA2RGBA if image.shape[2] == 4 else cv2.COLOR_BGR2RGB)


def _check_header_size(path: Path) -> None:
    from PIL import Image

    try:
        with Image.open(path) as image:
            is_too_large = image.width * image.height > MAX_IMAGE_PIXELS
    except Image.DecompressionBombError:
        is_too_large = True
    except Exception:  # Pillow raises many exception types for a damaged file, which OpenCV then rejects
        is_too_large = False
    if is_too_large:
        raise UnreadableClipError(f"{path} {IMAGE_TOO_LARGE_MESSAGE}")


class TiffPages:
    """The pages of one TIFF file. OpenCV would parse the file again for each page."""

    def __init__(self, path: Path) -> None:
        from PIL import Image

        _check_header_size(path)
        self._file = Image.open(path)
        self._size = self._file.size

    def count_pages(self) -> int:
        """A second page of another size is a thumbnail. A damaged page is counted, and ends the file."""
        count = 1
        try:
            while True:
                self._file.seek(count)
                if count == 1 and self._file.size != self._size:
                    return count
                count += 1
        except EOFError:
            return count
        except Exception:  # see `_check_header_size`
            return count + 1

    def read_page(self, index: int) -> np.ndarray | None:
        try:
            self._file.seek(index)
            if self._file.width * self._file.height > MAX_IMAGE_PIXELS:
                return None
            image = np.asarray(
                self._file if self._file.mode[0] in "LIF" and self._file.mode != "LA" else self._file.convert("RGB")
            )
        except Exception:  # see `_check_header_size`
            return None
        return image.astype(image.dtype.newbyteorder("="))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()


def count_pages(path: Path) -> int:
    if path.suffix.lower() not in TIFF_SUFFIXES:
        return 1
    try:
        with TiffPages(path) as pages:
            return pages.count_pages()
    except (OSError, UnreadableClipError):  # reading the image reports it
        return 1
