"""Ensembles: detectors whose members are fitted on their own, and whose calibrated maps are fused."""

from collections.abc import Mapping
from typing import Any

from pydantic import create_model

from vad.core.errors import UsageError
from vad.core.settings import Positive
from vad.detectors.common.contract import Detector, DetectorDeclaration, Step
from vad.detectors.common.registry import get_declaration
from vad.detectors.common.settings import CueWeights, DetectorSettings


def declare_ensemble(name: str, weights: Mapping[str, float], **smoothing_changes: float) -> DetectorDeclaration:
    """`weights` has the default weight of each member, by name. The first gives the smoothing and the tolerances."""
    members = tuple(map(get_declaration, weights))
    if len(members) < 2 or any(member.members for member in members):
        raise UsageError(f"the ensemble {name} needs two or more members, none of which is an ensemble")
    step_name = f"fuse_{name}"
    weight_fields: dict[str, Any] = {member: (Positive, float(weight)) for member, weight in weights.items()}
    description = f"The weights of the members of `{name}`. Each alarms at its own threshold divided by its weight."
    weights_class = create_model("MemberWeights", __base__=CueWeights, __doc__=description, **weight_fields)
    defaults = members[0].settings_class()
    smoothing = defaults.smoothing.model_copy(update=smoothing_changes | {"local_normalization": 0.0})
    sections = {step_name: weights_class(), "smoothing": smoothing, "tolerance": defaults.tolerance}
    fields: dict[str, Any] = {key: (type(section), section) for key, section in sections.items()}
    return DetectorDeclaration(
        name,
        create_model("EnsembleSettings", __base__=DetectorSettings, **fields),
        steps=(Step(step_name, lambda _: {}, inputs=()),),  # its state is assembled from the members'
        detector_class=Detector,
        stores_images=any(member.stores_images for member in members),
        members=members,
    )
