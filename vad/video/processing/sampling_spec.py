"""The resolution and period at which a scene is sampled."""

import math
from dataclasses import dataclass, replace

SIZE_MULTIPLE = 4
MIN_SIDE_PX = 48
MAX_PERIOD_S = 0.2  # a detector's delay is about five periods, and must stay within a second


@dataclass(frozen=True)
class SamplingSpec:
    width: int
    height: int
    period_s: float
    object_px: float  # typical height of moving objects
    motion: float  # typical displacement in one period, in object heights
    color: bool = False

    def rescale(self, factor: float) -> "SamplingSpec":
        factor = max(factor, MIN_SIDE_PX / min(self.width, self.height))
        width = SIZE_MULTIPLE * round(self.width * factor / SIZE_MULTIPLE)
        height = SIZE_MULTIPLE * round(self.height * factor / SIZE_MULTIPLE)
        return replace(self, width=width, height=height, object_px=self.object_px * height / self.height)

    def apply_stride(self, frame_stride: int) -> "SamplingSpec":
        return replace(self, period_s=self.period_s * frame_stride, motion=self.motion * frame_stride)

    def select_stride(self, motion: float, max_period_s: float) -> int:
        """Return the number of periods in which objects move about `motion` of their height."""
        max_stride = math.floor(max_period_s / self.period_s + 1e-3)
        return max(1, min(round(motion / self.motion), max_stride))

    def get_object_cells(self, map_height: int) -> float:
        """Return the typical object's height in the cells of a map that has `map_height` rows."""
        return self.object_px * map_height / self.height
