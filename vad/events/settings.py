"""Settings of event detection."""

from typing import Annotated

from pydantic import Field

from vad.core.settings import NonNegative, Section, define_setting

MAX_ALARMS_PER_HOUR = 10_000


class EventSettings(Section):
    """How scores become events. A model stores these settings."""

    alarms_per_hour: Annotated[float, Field(gt=0, le=MAX_ALARMS_PER_HOUR)] = define_setting(
        1.0, "false alarms to allow; short normal video supports only a higher rate"
    )
    min_duration_s: NonNegative = define_setting(0.7, "anything shorter is no event")
    min_evidence_s: NonNegative = define_setting(
        0.25, "the score's integrated excess over the threshold, relative to the threshold, that an event needs"
    )
    episode_s: NonNegative = define_setting(
        10.0, "normal video of this length counts as one sample, and few samples raise the threshold; 0 is off"
    )
    max_pause_s: NonNegative = define_setting(2.0, "an event continues if its score drops for no longer than this")
    min_stationary_s: NonNegative = define_setting(
        15.0, "an object that arrives and stays this long is an event, unless objects normally wait there; 0 is off"
    )
