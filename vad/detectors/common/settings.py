"""The settings that every detector has."""

from typing import Annotated, ClassVar, NamedTuple, Self

from pydantic import ConfigDict, Field, model_validator

from vad.core.settings import NonNegative, Positive, Section, UnitInterval, define_setting, flatten_keys

DEFAULT_PRESET = "default"
NO_SMOOTHING = {"height": 0.0, "width": 0.0, "steps_before": 0, "steps_after": 0, "local_tail": 0.0, "exponent": 1.0}
Seed = Annotated[int, Field(ge=0, lt=2**32)]
BoxSize = Annotated[float, Field(ge=0, le=100)]
StepCount = Annotated[int, Field(ge=0, le=50)]


class SamplingSettings(Section):
    """The resolution and period at which the detector works."""

    object_px: Positive = define_setting(20.0, "the height of typical moving objects")
    motion: Positive = define_setting(0.04, "object heights per timestep")


class CovarianceSettings(Section):
    """How the covariance at each location is estimated."""

    shared: bool = define_setting(False, "one Gaussian for all locations")
    weight_exponent: Annotated[float, Field(ge=0, le=4)] = define_setting(
        3.0, "weights samples by this power of their distance", key="emphasis"
    )
    pooling_sigma: NonNegative = define_setting(
        1.0, "pool covariances spatially, over this many object heights", key="neighbourhood"
    )
    shrinkage: UnitInterval = define_setting(0.1, "toward the foreground's covariance")
    foreground_fraction: UnitInterval = define_setting(
        0.05, "the fraction of locations, by variance, that are foreground", key="foreground"
    )
    isotropy: UnitInterval = define_setting(0.2, "shrinks each covariance toward a sphere with the same trace")
    ridge: Positive = define_setting(1e-3, "added to the diagonal, as a fraction of the foreground's variance")


class Cue(NamedTuple):
    name: str
    weight: float = 1.0
    reason: str = ""  # of the events that it dominates
    member_index: int = 0  # in an ensemble


class CueWeights(Section):
    """The weight of each cue in the score. The fields are in the order of the detector's cue maps."""

    reasons: ClassVar[tuple[str, ...]] = ()  # for each cue, the `reason` of the events that it dominates


class SmoothingSettings(Section):
    height: BoxSize = define_setting(1.0, "of the box filter, in object heights")
    width: BoxSize = 0.6
    steps_before: StepCount = define_setting(2, "timesteps in the temporal mean")
    steps_after: StepCount = 2
    max_delay_s: Positive = define_setting(1.0, "steps_after is reduced until the scoring delay is at most this")
    exponent: Annotated[float, Field(ge=1, le=4)] = define_setting(
        1.0, "of the smoothed excess over the background; it changes events, and not the ranking"
    )
    local_normalization: Annotated[float, Field(ge=0, lt=1)] = define_setting(
        0.0, "equalizes the locations' score ranges; below 1", key="local_tail"
    )


class Tolerance(Section):
    """Any other metric can be added by its key."""

    model_config = ConfigDict(extra="allow")

    frame_auc: UnitInterval = 0.01
    pixel_auc: UnitInterval = 0.03
    monitored_fraction: UnitInterval = 0.01
    event_recall: UnitInterval = 0.2
    false_alarms: NonNegative = define_setting(1.0, "a count")

    @model_validator(mode="after")
    def _require_numbers(self) -> Self:
        for key, value in flatten_keys(self.model_extra or {}).items():
            if type(value) not in (int, float) or not value >= 0:
                raise ValueError(f"{key} must be a number, and at least 0")
        return self


class DetectorSettings(Section):
    """The only home of a detector's defaults. A subclass adds its own sections, and may override these fields."""

    seed: Seed = 0
    preset: str = DEFAULT_PRESET
    smoothing: SmoothingSettings = SmoothingSettings()
    tolerance: Tolerance = Tolerance()
    _member_settings: list["DetectorSettings"] = []

    @property
    def member_settings(self) -> list["DetectorSettings"]:
        """An ensemble's members keep their own sections of params.yaml."""
        return self._member_settings

    @property
    def temporal_radius(self) -> int:
        """The number of timesteps that the detector needs on each side of the one that it scores."""
        return 0
