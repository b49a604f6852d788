"""Settings of scenes."""

from typing import Annotated

from pydantic import Field, field_validator

from vad.core.addresses import is_address
from vad.core.settings import Count, Section, define_setting
from vad.video.extraction.settings import Fps, Width


class SceneSettings(Section):
    path: Annotated[str, Field(min_length=1)]
    camera: Count | None = None
    fps: Fps | None = None
    width: Width | None = None
    frame_stride: Count | None = define_setting(None, key="frame_step")

    @field_validator("path")
    @classmethod
    def _refuse_address(cls, path: str) -> str:
        if is_address(path):
            raise ValueError("a scene is a directory, and not a network address")
        return path


class SyntheticSettings(Section):
    seed: Annotated[int, Field(ge=0)] = 0
