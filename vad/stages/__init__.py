"""The stage commands, as a project runs them: `python -m vad.stages.NAME`."""

from vad.pipeline.stages import STAGES_DIRECTORY

# A wheel holds the modules in this directory, and a checkout in its top-level stages/.
__path__ = [str(STAGES_DIRECTORY)]
