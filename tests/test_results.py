"""A results directory only grows, survives failures, and presents nothing stale as current."""

import os
import shutil
import signal
import stat
import subprocess
import sys
from contextlib import contextmanager

import av
import psutil
import pytest

import vad
from tests.support import (
    assert_one_error,
    invoke_vad,
    read_csv,
    read_tree,
    run_command,
    wait_until,
    write_images,
    write_video,
)
from vad.core import digests
from vad.core.locks import create_temporary_directory, remove_abandoned_files
from vad.engine.results import directory as results_directory
from vad.engine.scoring.executors import ExecutorOptions
from vad.engine.scoring.shards import ShardScorer
from vad.video.files.discovery import ClipFinder


@pytest.fixture
def first_recording(scene, tmp_path):
    """A recording with one event."""
    return shutil.copy(scene / "test/cyclist.mp4", tmp_path / "gate.mp4")


@pytest.fixture
def output(tmp_path):
    return tmp_path / "out"


def list_clips(table_path):
    return list(dict.fromkeys(row["clip"] for row in read_csv(table_path)))


def list_map_times(output):
    return {path: path.stat().st_mtime_ns for path in output.glob("maps/*/maps.f16")}


@contextmanager
def start_vad(*arguments):
    with subprocess.Popen(
        [sys.executable, "-m", "vad", *map(str, arguments)], stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def test_failed_run_removes_only_the_directories_that_it_created(model_path, tmp_path, monkeypatch):
    (tmp_path / "text.mp4").write_text("hello")
    command = ("score", model_path, tmp_path / "text.mp4", "-o", tmp_path / "results/a")
    assert_one_error(invoke_vad(*command), 2, "text.mp4")
    assert not (tmp_path / "results").exists()

    def write_sibling_then_load(*arguments, load_index=results_directory.load_index, **options):
        (tmp_path / "results/b").write_text("another run")
        return load_index(*arguments, **options)

    monkeypatch.setattr(results_directory, "load_index", write_sibling_then_load)
    assert_one_error(invoke_vad(*command), 2, "text.mp4")
    assert [path.name for path in (tmp_path / "results").iterdir()] == ["b"]


def test_replaced_recording_keeps_the_earlier_results_overlay_and_excerpts(model, first_recording, scene, output):
    vad.score(model, first_recording, output, overlay=True)
    vad.write_report(output)
    monday_events, overlay, media = (
        read_csv(output / "events.csv"),
        (output / "overlay/gate.mp4").read_bytes(),
        read_tree(output / "report-media"),
    )
    shutil.copy(scene / "test/quiet.mp4", first_recording)
    assert vad.score(model, first_recording, output, overlay=True).events == {"gate": []}
    assert list_clips(output / "scores.csv") == ["gate (earlier 1)", "gate"]
    assert read_csv(output / "events.csv") == [row | {"clip": "gate (earlier 1)"} for row in monday_events]
    assert (
        (output / "overlay/gate (earlier 1).mp4").read_bytes() == overlay != (output / "overlay/gate.mp4").read_bytes()
    )
    page = vad.write_report(output).read_text()
    assert read_tree(output / "report-media") == media
    assert all(path.stem in page for path in media if path.suffix == ".jpg")


def test_clips_of_earlier_runs_stay_until_replace(model, first_recording, scene, output, tmp_path):
    (tmp_path / "tuesday").mkdir()
    vad.score(model, first_recording, output)
    first_recording.unlink()
    vad.score(model, shutil.copy(scene / "test/cart.mp4", tmp_path / "tuesday/gate.mp4"), output)
    vad.score(model, scene / "test/lawn.mp4", output)
    assert list_clips(output / "events.csv") == [f"{tmp_path.name}/gate", "gate", "lawn"]
    vad.score(model, scene / "test/lawn.mp4", output, replace=True)
    assert list_clips(output / "scores.csv") == ["lawn"] and len(list_map_times(output)) == 1


def test_moved_or_grown_recording_is_listed_once(model, cyclist_frames, output, tmp_path):
    path = write_video(tmp_path / "gate.ts", cyclist_frames, options={"crf": "16", "bf": "0"})
    content = path.read_bytes()
    path.write_bytes(content[: len(content) * 3 // 4 // 188 * 188])
    vad.score(model, path, output)
    path.write_bytes(content)
    vad.score(model, path, output)
    (tmp_path / "archive").mkdir()
    vad.score(model, path.rename(tmp_path / "archive/gate.ts"), output)
    assert len(read_csv(output / "scores.csv")) == 200 and len(read_csv(output / "events.csv")) == 1


def test_another_model_is_refused_unless_it_rescores_every_clip(
    model, model_path, first_recording, scene, output, tmp_path
):
    other_model = vad.fit(scene / "normal/walk_1.mp4", "differencing")
    vad.score(other_model, first_recording, output)
    expected_files = read_tree(output)
    assert_one_error(invoke_vad("score", model_path, scene / "test/cart.mp4", "-o", output), 2, "--replace")
    assert read_tree(output) == expected_files
    vad.score(model, first_recording, output)
    shutil.copy(scene / "test/quiet.mp4", first_recording)
    with pytest.raises(vad.UsageError, match="--replace"):
        vad.score(other_model, first_recording, output)
    assert len(read_csv(output / "events.csv")) == 1


def test_report_keeps_excerpts_of_a_deleted_video_also_at_another_rate(model, first_recording, scene, output):
    vad.score(model, first_recording, output)
    vad.write_report(output)
    media = read_tree(output / "report-media")
    first_recording.unlink()
    vad.score(model.adjusted(500), scene / "test/quiet.mp4", output)
    page = vad.write_report(output).read_text()
    assert media.items() <= read_tree(output / "report-media").items()
    assert all(path.stem in page for path in media if path.suffix == ".jpg")


def test_users_files_and_notes_are_kept(model, model_path, first_recording, output, tmp_path):
    vad.score(model, first_recording, output, overlay=True)
    vad.write_report(output)
    directories = [
        output / "maps",
        output / "report-media",
        output / "overlay",
        *(path.parent for path in list_map_times(output)),
    ]
    for directory in directories:
        (directory / "notes.txt").write_text("mine")
    vad.score(
        model,
        write_images(tmp_path / "other", [next(av.open(first_recording).decode()).to_ndarray(format="rgb24")] * 9),
        output,
        replace=True,
    )
    vad.write_report(output)
    assert all((directory / "notes.txt").read_text() == "mine" for directory in directories)
    with (output / "events.csv").open("a") as table:
        table.write("checked by the night shift\n")
    assert_one_error(invoke_vad("score", model_path, first_recording, "-o", output), 2, "events.csv was edited")
    (output / "events.csv").rename(output / "annotated.csv")
    assert invoke_vad("score", model_path, first_recording, "-o", output).exit_code == 0


def test_second_run_waits_for_the_lock(model, model_path, first_recording, scene, output):
    with results_directory.lock_results(output):
        process = subprocess.Popen(
            [sys.executable, "-m", "vad", "score", model_path, scene / "test/cart.mp4", "-o", output],
            stderr=subprocess.PIPE,
            text=True,
        )
        assert "waiting for another process" in process.stderr.readline()
        results_directory.update_results(output, model, ClipFinder([first_recording]), None, ExecutorOptions(), False)
    process.communicate(timeout=120)
    assert process.returncode == 0 and list_clips(output / "events.csv") == ["gate", "cart"]


def test_video_replaced_with_equal_size_and_time_is_noticed(model, normal_frames, cyclist_frames, output, tmp_path):
    directory = write_images(tmp_path / "clip", cyclist_frames[70:130], "{}.bmp")
    assert vad.score(model, directory, output).events["clip"]
    statuses = {path: path.stat() for path in directory.iterdir()}
    write_images(directory, normal_frames[:60], "{}.bmp")
    for path, status in statuses.items():
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    vad.write_report(output)
    assert not list(output.glob("report-media/*.jpg"))
    assert vad.score(model, directory, output).events == {"clip": []}


def test_video_that_changes_while_it_is_scored_is_scored_again(model, first_recording, scene, output, monkeypatch):
    def write_shard_of_other_video(*arguments, write_shard=ShardScorer.write_shard):
        shutil.copy(scene / "test/quiet.mp4", first_recording)
        write_shard(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(ShardScorer, "write_shard", write_shard_of_other_video)
        assert vad.score(model, first_recording, output).events == {"gate": []}
    shutil.copy(scene / "test/cyclist.mp4", first_recording)
    assert vad.score(model, first_recording, output).events["gate"]


def test_only_a_change_of_code_or_mask_rescores_and_a_video_is_hashed_once(
    model, first_recording, output, tmp_path, monkeypatch
):
    hashed_paths = []
    monkeypatch.setattr(
        digests, "hash_file", lambda path, hash_file=digests.hash_file: hashed_paths.append(path) or hash_file(path)
    )
    vad.score(model, first_recording, output)
    map_times = list_map_times(output)
    assert len(vad.score(model.adjusted(5000), first_recording, output).events["gate"]) > 1
    vad.write_report(output)
    assert list_map_times(output) == map_times and hashed_paths.count(first_recording) == 1
    monkeypatch.setattr(results_directory, "list_code_paths", lambda _: [first_recording])
    vad.score(model, first_recording, output)
    assert len(list_map_times(output)) == 1 and not list_map_times(output).keys() & map_times.keys()


def test_report_and_overlay_of_earlier_results_are_marked_outdated(model, first_recording, scene, output):
    vad.score(model, first_recording, output, overlay=True)
    vad.write_report(output)
    vad.score(model, first_recording, output)
    assert (output / "report.html").exists() and (output / "overlay/gate.mp4").exists()
    vad.score(model.adjusted(5000), first_recording, output)
    assert not (output / "report.html").exists() and (output / "report-outdated.html").exists()
    assert [path.parent.name for path in output.glob("overlay/**/*.mp4")] == ["outdated"]
    vad.write_report(output)
    assert [path.name for path in output.glob("*.html")] == ["report.html"]


def test_overlay_marks_the_event_and_is_not_scored_as_input(model_path, first_recording, output, tmp_path):
    for _ in range(2):
        assert invoke_vad("score", model_path, tmp_path, "-o", output, "--overlay").exit_code == 0
    assert len(read_csv(output / "scores.csv")) == 200
    with av.open(output / "overlay/gate.mp4") as container:
        images = [frame.to_ndarray(format="rgb24").astype(int) for frame in container.decode()]
    red_counts = [((image[..., 0] - image[..., 1]) > 80).sum() for image in images]
    assert len(red_counts) == 200 and red_counts[100] > 200 + 3 * red_counts[10]


def test_file_modes_are_kept(model, first_recording, scene, output, tmp_path):
    model.save(tmp_path / "gate.vad")
    vad.score(model, first_recording, output)
    paths = [tmp_path / "gate.vad", output / "scores.csv", output / "events.csv", vad.write_report(output)]
    for path in paths:
        path.chmod(0o600)
    model.save(tmp_path / "gate.vad")
    vad.score(model, scene / "test/cart.mp4", output)
    vad.write_report(output)
    assert {stat.S_IMODE(path.stat().st_mode) for path in paths} == {0o600}


@pytest.mark.parametrize("max_file_kb", [1, 20])
def test_full_disk_leaves_the_earlier_results(max_file_kb, model, model_path, first_recording, scene, output):
    """A limit on the file size fails writes as a full disk does: in the tables, or already in a new clip's maps."""
    vad.score(model, first_recording, output)
    vad.write_report(output)
    expected_files = read_tree(output)
    new_input = first_recording if max_file_kb == 1 else scene / "test/cart.mp4"
    command = ["score", model_path, new_input, "-o", output, "--alarms-per-hour", "5000"]
    process = run_command(output, "bash", "-c", f'ulimit -f {max_file_kb}; exec vad "$@"', "-", *command, status=1)
    assert f"error: {output}" in process.stderr
    assert read_tree(output) == expected_files
    assert invoke_vad("report", output).exit_code == invoke_vad(*command).exit_code == 0


@pytest.mark.parametrize("rename_count", range(1, 6))
def test_kill_before_any_rename_loses_nothing(rename_count, model, model_path, first_recording, scene, output):
    vad.score(model, first_recording, output)
    program = (
        "import multiprocessing, os, signal, sys; from vad.cli.main import app\n"
        "count, parent_id = multiprocessing.get_context('fork').Value('i'), os.getpid()  # workers rename too\n"
        "def kill_at_rename(event, _):\n"
        "    if event != 'os.rename': return\n"
        "    count.value += 1\n"
        f"    if count.value == {rename_count}:\n"
        "        os.kill(parent_id, signal.SIGKILL), os._exit(1)\n"
        "sys.addaudithook(kill_at_rename)\n"
        "app()"
    )
    run_command(
        output,
        sys.executable,
        "-B",
        "-c",
        program,
        "score",
        model_path,
        scene / "test/cart.mp4",
        "-o",
        output,
        status=-signal.SIGKILL,
    )
    assert list_clips(output / "events.csv")[0] == list_clips(output / "scores.csv")[0] == "gate"
    vad.write_report(output)
    vad.score(model, scene / "test/cart.mp4", output)
    assert list_clips(output / "events.csv") == list_clips(output / "scores.csv") == ["gate", "cart"]
    assert not list(output.rglob(".vad-tmp-*"))


def test_failed_read_is_not_cached_and_python_warns(model, cyclist_frames, scene, output, tmp_path):
    directory = write_images(tmp_path / "clip", cyclist_frames)
    for path in directory.iterdir():  # a link to itself cannot be read, even by root
        path.rename(tmp_path / path.name)
        path.symlink_to(path.name)
    with pytest.warns(UserWarning, match="clip"):
        assert vad.score(model, [directory, scene / "test/quiet.mp4"], output).failures
    for path in directory.iterdir():
        (tmp_path / path.name).replace(path)
    assert vad.score(model, directory, output).events["clip"]
    assert "Too many levels" not in vad.write_report(output).read_text()


def test_only_abandoned_temporary_directories_are_removed(tmp_path):
    program = "from vad.core.locks import *; import os\nwith create_temporary_directory(Path()): os._exit(0)"
    with create_temporary_directory(tmp_path) as active_directory:
        run_command(tmp_path, sys.executable, "-c", program)
        assert len(list(tmp_path.iterdir())) == 4
        remove_abandoned_files(tmp_path)
        assert {path.stem for path in tmp_path.iterdir()} == {active_directory.name}
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGKILL])
def test_frames_of_a_killed_fit_are_removed_by_the_next_run(signal_number, scene, tmp_path):
    with start_vad("fit", scene / "normal", "-o", tmp_path / "m.vad", "--set", "train_pace.steps=1000000") as process:
        assert "normal video" in process.stderr.readline()
        process.send_signal(signal_number)
        process.wait(120)
    assert bool(list(tmp_path.iterdir())) == (signal_number == signal.SIGKILL)
    invoke_vad("fit", scene / "normal/walk_1.mp4", "-o", tmp_path / "m.vad", "--detector", "differencing")
    assert [path.name for path in tmp_path.iterdir()] == ["m.vad"]


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_workers_exit_with_their_parent(signal_number, blocking_model, scene, output, tmp_path):
    model_path, plugin_path = blocking_model
    with start_vad("score", model_path, scene / "test", "-o", output, "--jobs", 2, "--plugin", plugin_path) as process:
        wait_until(lambda: len(list(tmp_path.glob("blocked-*"))) == 2)
        children = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(signal_number)
        # This returns only when every worker has closed the pipe.
        assert "Traceback" not in process.communicate(timeout=120)[1]
    assert len(children) >= 2 and process.returncode
