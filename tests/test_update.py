"""`vad update`, on the synthetic scene."""

import shutil

import numpy as np
import pytest

import vad
from tests.support import ROOT, assert_one_error, invoke_vad, record_verdicts, write_video
from tests.test_export import assert_graph_equals_scoring
from vad.datasets import synthetic
from vad.detectors.pace.motion_prior import compute_nll_limits
from vad.engine.review.zones import save_zones
from vad.engine.updating.attenuation import spread_peaks

FORMAT_1 = ROOT / "tests/format_1"


def count_anomalies(model, clips, directory):
    results = vad.score(model, clips, directory / "counted", replace=True)
    return {name: sum(event.kind == "anomaly" for event in events) for name, events in results.events.items()}


def write_anomaly(path, kind, clip_index):
    return write_video(path, [image for image, _ in synthetic.render_clip(0, clip_index, 200, kind)])


@pytest.fixture
def results(model, scene, tmp_path):
    clips = [shutil.copy(scene / f"test/{name}.mp4", tmp_path) for name in ("wrong_way", "cyclist", "cart")]
    vad.score(model, clips, tmp_path / "out")
    return tmp_path / "out"


def test_spreading_peaks_equals_the_maximum_over_all_cells():
    values = np.random.default_rng(0).random((2, 6, 9)) ** 8
    rows, columns = np.indices(values.shape[1:])
    for plane, row, column in np.ndindex(values.shape):
        weights = np.exp(-((rows - row) ** 2 + (columns - column) ** 2) / (2 * 1.7**2))
        assert spread_peaks(values, 1.7)[plane, row, column] == pytest.approx((values[plane] * weights).max(), 1e-5)


def test_nll_limits_free_only_the_locations_and_directions_that_were_seen():
    histogram = np.zeros((8, 30, 30), np.float32)
    histogram[2, 4:9] = 20
    location, direction = compute_nll_limits(histogram)
    assert location[6, 15] == direction[2, 6, 15] == 0
    assert location[25, 15] > 3 and direction[6, 6, 15] > 6 and direction[:, 25, 15].min() > 6


def test_dismissed_alarm_stops_with_its_kind_and_other_incidents_stay(model_path, results, scene, tmp_path):
    record_verdicts(results, wrong_way="false_alarm", cart="incident")
    original = model_path.read_bytes()
    result = invoke_vad("update", model_path, "--reviewed", results, "-o", tmp_path / "new.vad")
    assert result.exit_code == 0 and model_path.read_bytes() == original
    assert "stopped: wrong_way at" in result.stderr and "incident found: cart at" in result.stderr
    clips = [scene / "test", write_anomaly(tmp_path / "again.mp4", "wrong_way", 77)]
    counts = count_anomalies(vad.load(tmp_path / "new.vad"), clips, tmp_path)
    assert {name for name, count in counts.items() if not count} == {"wrong_way", "again", "quiet"}


def test_later_update_keeps_what_an_earlier_one_learned(model, results, scene, tmp_path):
    record_verdicts(results, cyclist="false_alarm")
    vad.update(model, reviewed=results).model.save(tmp_path / "first.vad")
    second = vad.update(vad.load(tmp_path / "first.vad"), scene / "test/wrong_way.mp4").model
    counts = count_anomalies(second, [tmp_path / "cyclist.mp4", tmp_path / "wrong_way.mp4", scene / "normal"], tmp_path)
    assert not any(counts.values())
    assert second.threshold.level >= model.threshold.level


def test_attenuation_relaxes_at_a_higher_threshold_and_is_exported(
    model, results, normal_frames, cyclist_frames, tmp_path
):
    vad.score(model.adjusted(300), tmp_path / "cyclist.mp4", results)
    record_verdicts(results, cyclist="false_alarm")
    updated = vad.update(model, reviewed=results).model
    sensitive = updated.adjusted(300)
    assert sensitive.digest == updated.digest != model.digest
    assert sensitive.postprocessor.attenuation.mean() < updated.postprocessor.attenuation.mean() < 1
    assert count_anomalies(updated, tmp_path / "cyclist.mp4", tmp_path) == {"cyclist": 0}
    clip_path = write_video(tmp_path / "clip.mp4", [*cyclist_frames[80:120], *[normal_frames[0] * 0] * 3])
    assert_graph_equals_scoring(updated, clip_path, tmp_path / "exported")


def test_update_that_loses_a_confirmed_incident_writes_nothing(model, model_path, results, tmp_path):
    record_verdicts(results, cyclist="incident")
    command = "update", model_path, "--reviewed", results, "-o", tmp_path / "new.vad"
    assert_one_error(invoke_vad(*command), 2, "nothing to learn")
    assert_one_error(invoke_vad(*command, tmp_path / "cyclist.mp4"), 1, "would miss", "cyclist at")
    save_zones(results, [(0, 0.3, 1, 1)], (192, 128))
    assert_one_error(invoke_vad(*command), 1, "would miss", "cyclist at")
    assert not (tmp_path / "new.vad").exists()
    save_zones(results, [(0, 0, 1, 0.1)], (192, 128))
    assert invoke_vad(*command).exit_code == 0
    assert vad.load(tmp_path / "new.vad").postprocessor.ignore_mask.mean() == pytest.approx(0.1, abs=0.02)


def test_verdict_whose_video_is_gone_is_named_and_the_others_are_learned(model_path, results, tmp_path):
    record_verdicts(results, wrong_way="false_alarm", cart="incident")
    (tmp_path / "cart.mp4").unlink()
    result = invoke_vad("update", model_path, "--reviewed", results, "-o", tmp_path / "new.vad")
    assert_one_error(result, 1, "cart at", "was not checked", "is gone")
    assert "1 of 1 dismissed alarm stopped" in result.stderr and (tmp_path / "new.vad").exists()


def test_normal_video_in_another_light_becomes_monitored_and_changes_no_old_score(
    model, normal_frames, scene, tmp_path
):
    def write_lamp_clip(name, frames):
        pattern = np.where(np.indices(frames[0].shape[:2]).sum(axis=0) // 24 % 2, 2.0, 0.3)[..., None]
        return write_video(tmp_path / name, [(frame * pattern + 40).clip(0, 255).astype(np.uint8) for frame in frames])

    later_clip = write_lamp_clip("later.mp4", [image for image, _ in synthetic.render_clip(0, 60, 100)])
    assert vad.score(model, later_clip, tmp_path / "before").monitored_fraction < 0.1
    updated = vad.update(model, write_lamp_clip("lamps.mp4", normal_frames)).model
    assert vad.score(updated, later_clip, tmp_path / "after").monitored_fraction == 1
    image = model.state.backgrounds[0]
    assert np.array_equal(*(item.state.stabilizer.stabilize(image).image for item in (model, updated)))
    assert count_anomalies(updated, scene / "test/cyclist.mp4", tmp_path) == {"cyclist": 1}


def test_format_1_model_is_updated(scene, tmp_path):
    model, clip_path = vad.load(FORMAT_1 / "pace.vad"), FORMAT_1 / "clip.mp4"
    vad.score(model.adjusted(3000), clip_path, tmp_path / "out")
    event_ids = record_verdicts(tmp_path / "out", clip="false_alarm")
    update = vad.update(model, scene / "normal/walk_3.mp4", tmp_path / "out")
    assert len(update.stopped) == len(set(event_ids)) > 0
    update.model.save(tmp_path / "new.vad")
    assert count_anomalies(vad.load(tmp_path / "new.vad").adjusted(3000), clip_path, tmp_path) == {"clip": 0}


def test_input_model_and_other_detectors_are_refused(model_path, scene, tmp_path):
    (tmp_path / "link.vad").symlink_to(model_path)
    normal_path = scene / "normal/walk_1.mp4"
    assert_one_error(invoke_vad("update", model_path, normal_path, "-o", tmp_path / "link.vad"), 2, "never overwritten")
    assert_one_error(invoke_vad("update", FORMAT_1 / "vae.vad", normal_path, "-o", tmp_path / "new.vad"), 2, "vad fit")


def test_activity_of_another_camera_is_not_learned(model, cyclist_frames, tmp_path, caplog):
    other_camera = write_video(tmp_path / "other.mp4", [frame[::-1] for frame in cyclist_frames])
    updated = vad.update(model, other_camera).model
    assert "did not recognize" in caplog.text and not updated.attenuations
    assert all(np.array_equal(updated.state.arrays[name], array) for name, array in model.state.arrays.items())
