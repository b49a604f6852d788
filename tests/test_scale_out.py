"""Shards, local processes and clusters give the results of one process."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pytest
from distributed import Client, LocalCluster

import vad
from tests.support import assert_one_error, invoke_vad, read_csv, run_command, wait_until, write_images, write_video
from vad.engine.scoring import executors, shards

LOOPBACK_OPTIONS = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


def start_worker(address, directory):
    command = [sys.executable, "-m", "dask", "worker", address, "--nthreads", "1", "--no-nanny", *LOOPBACK_OPTIONS]
    return subprocess.Popen(command, cwd=directory)


@pytest.fixture
def cluster():
    scheduler_options = {"dashboard_address": "127.0.0.1:0", "dashboard": False}
    with LocalCluster(
        n_workers=0, host="127.0.0.1", dashboard_address=None, scheduler_kwargs=scheduler_options
    ) as cluster:
        yield cluster


@pytest.mark.parametrize("name", ["a.mp4", "intra_refresh.mp4", "gap.mkv", "frames"])
def test_split_clip_equals_the_whole(name, model, normal_frames, cyclist_frames, tmp_path, monkeypatch):
    frames, path = cyclist_frames + normal_frames[:50], tmp_path / name
    if name == "frames":
        write_images(path, frames)
    else:
        times_s = [index / 25 + 9 * (index > 158 and "gap" in name) for index in range(250)]
        write_video(path, frames, times_s=times_s, options={"g": "30", "intra-refresh": str(int("intra" in name))})
    whole = vad.score(model, path, tmp_path / "whole")
    monkeypatch.setattr(shards, "SHARD_STEPS", 20)
    split = vad.score(model, path, tmp_path / "split")
    assert len(list(tmp_path.glob("split/maps/*/maps.f16"))) >= 3
    np.testing.assert_allclose(split.clips[path.stem].times_s, whole.clips[path.stem].times_s, atol=1e-9)
    np.testing.assert_allclose(split.clips[path.stem].scores, whole.clips[path.stem].scores, rtol=2e-3)
    expected, actual = (
        [(event.kind, event.start_frame, event.end_frame) for event in results.events[path.stem]]
        for results in (whole, split)
    )
    assert actual == expected and len(actual) == 1 + ("gap" in name)


def test_damage_in_the_middle_of_a_split_video_is_reported(model, normal_frames, tmp_path, monkeypatch):
    path = write_video(tmp_path / "a.mp4", normal_frames * 4, options={"g": "25"})
    content = bytearray(path.read_bytes())
    content[len(content) // 5 : len(content) // 5 + 2000] = bytes(2000)
    path.write_bytes(content)
    monkeypatch.setattr(shards, "SHARD_STEPS", 50)
    with pytest.warns(UserWarning, match="damaged"):
        assert len(vad.score(model, path, tmp_path / "out").failures) == 1


def test_local_processes_equal_one_process(model, scene, tmp_path):
    for job_count in (1, 2):
        vad.score(model, scene / "test", tmp_path / str(job_count), jobs=job_count)
    for table in ("scores.csv", "events.csv"):
        assert read_csv(tmp_path / "2" / table) == read_csv(tmp_path / "1" / table)


def test_cluster_that_loses_a_worker_loses_and_duplicates_nothing(cluster, blocking_model, scene, tmp_path):
    model_path, plugin_path = blocking_model
    vad.load_plugin(plugin_path)
    model, address = vad.load(model_path), cluster.scheduler_address
    with ExitStack() as stack:
        workers = [stack.enter_context(start_worker(address, tmp_path)) for _ in range(2)]
        for worker in workers:
            stack.callback(worker.kill)
        stack.enter_context(Client(address, set_as_default=False)).wait_for_workers(2, timeout=120)
        executor = stack.enter_context(ThreadPoolExecutor(1))
        future = executor.submit(vad.score, model, scene / "test", tmp_path / "cluster", cluster=address)
        wait_until((tmp_path / f"blocked-{workers[0].pid}").exists)
        workers[0].kill()
        (tmp_path / "block").unlink()
        assert not future.result(120).failures
    vad.score(model, scene / "test", tmp_path / "local")
    assert read_csv(tmp_path / "cluster/scores.csv") == read_csv(tmp_path / "local/scores.csv")


def test_cluster_without_workers_gives_one_error(cluster, model_path, scene, tmp_path, monkeypatch):
    monkeypatch.setattr(executors, "WORKER_TIMEOUT_S", 0.1)
    result = invoke_vad("score", model_path, scene / "test", "-o", tmp_path, "--cluster", cluster.scheduler_address)
    assert_one_error(result, 1, "no worker")


@pytest.mark.parametrize("lost_process", ["scheduler", "worker"])
def test_lost_cluster_gives_one_error(lost_process, cluster, blocking_model, scene, tmp_path, monkeypatch):
    model_path, plugin_path = blocking_model
    vad.load_plugin(plugin_path)
    address = cluster.scheduler_address
    with start_worker(address, tmp_path) as worker, ThreadPoolExecutor(1) as executor:
        try:
            future = executor.submit(vad.score, vad.load(model_path), scene / "test", tmp_path / "out", cluster=address)
            wait_until((tmp_path / f"blocked-{worker.pid}").exists)
            monkeypatch.setattr(executors, "WORKER_TIMEOUT_S", 0.1)
            cluster.close() if lost_process == "scheduler" else worker.kill()
            with pytest.raises(vad.VadError, match=lost_process):
                future.result(120)
        finally:
            worker.kill()


def test_forked_command_equals_threads(model, model_path, scene, tmp_path):
    """This process has imported torch, so it uses threads."""
    vad.score(model, scene / "test", tmp_path / "threads")
    run_command(tmp_path, sys.executable, "-m", "vad", "score", model_path, scene / "test", "-o", "forks")
    for table in ("scores.csv", "events.csv"):
        assert read_csv(tmp_path / "forks" / table) == read_csv(tmp_path / "threads" / table)
