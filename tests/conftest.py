"""Shared video and models. They are created once, even when the tests run in several processes."""

import os
import shutil
from contextlib import contextmanager

import pytest
from filelock import FileLock
from hypothesis import settings
from playwright.sync_api import sync_playwright

import vad
from tests.support import ROOT, select_settings, write_video
from vad.datasets import synthetic
from vad.detectors.common import registry

os.environ["DVC_NO_ANALYTICS"] = "1"
os.environ["CUDA_VISIBLE_DEVICES"] = ""  # benchmarks/devices.py checks CUDA against what these tests establish
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.register_profile("fuzz", derandomize=False, deadline=None, database=None, max_examples=20_000)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def lock_shared_path(tmp_path_factory):
    """`with lock_shared_path(name) as path` holds a lock on a path that all test processes see."""
    root = tmp_path_factory.getbasetemp()
    root = root.parent if os.environ.get("PYTEST_XDIST_WORKER") else root
    os.environ["DVC_SITE_CACHE_DIR"] = str(root / "dvc-site")

    @contextmanager
    def lock_path(name):
        with FileLock(root / f"{name}.lock"):
            yield root / name

    return lock_path


@pytest.fixture(scope="session")
def scene(lock_shared_path):
    with lock_shared_path("scene") as directory:
        if not directory.exists():
            synthetic.write_scene(directory, seed=0)
    return directory


@pytest.fixture(scope="session")
def model_path(lock_shared_path, scene):
    """`pace`, trained long enough to tell the synthetic anomalies from the pedestrians."""
    with lock_shared_path("pace.vad") as path:
        if not path.exists():
            vad.fit(scene / "normal", settings={"train_pace.steps": 600}).save(path)
    return path


@pytest.fixture(scope="session")
def model(model_path):
    return vad.load(model_path)


@pytest.fixture(scope="session", params=["pace", "vae", "cdbn", "differencing"])
def fast_model(request, lock_shared_path, scene):
    """Each detector, barely trained, on one 12-second clip."""
    with lock_shared_path(f"fast-{request.param}.vad") as path:
        if not path.exists():
            vad.fit(scene / "normal/walk_1.mp4", request.param, select_settings(request.param)).save(path)
    return vad.load(path)


@pytest.fixture(scope="session")
def cyclist_frames():
    """RGB frames in which a cyclist crosses from frame 60 to 149."""
    return [image for image, _ in synthetic.render_clip(0, 50, 200, "cyclist")]


@pytest.fixture(scope="session")
def normal_frames():
    return [image for image, _ in synthetic.render_clip(0, 51, 200)]


@pytest.fixture
def detect_events(model, tmp_path):
    """Score frames, or a file, with the `pace` model and return the events."""

    def score_video(video, **options):
        path = write_video(tmp_path / "clip.mp4", video, **options) if isinstance(video, list) else video
        results = vad.score(model, path, tmp_path / "out", replace=True)
        assert not results.failures
        (events,) = results.events.values()
        return events

    return score_video


@pytest.fixture
def blocking_model(scene, tmp_path, monkeypatch):
    """The paths of a model and its plug-in. While tmp_path/block exists, scoring writes blocked-PID and waits."""
    monkeypatch.setattr(registry, "_loaded_plugins", {})
    plugin_path = shutil.copy(ROOT / "tests/blocking_plugin.py", tmp_path)
    vad.fit(scene / "normal/walk_1.mp4", vad.load_plugin(plugin_path)).save(tmp_path / "blocking.vad")
    (tmp_path / "block").touch()
    yield tmp_path / "blocking.vad", plugin_path
    (tmp_path / "block").unlink(missing_ok=True)


@pytest.fixture
def page(request):
    chromium = shutil.which("chromium")
    if not chromium and not os.environ.get("CI"):
        pytest.skip("needs chromium on PATH")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page(**getattr(request, "param", {}))
        problems = []
        for event in ("pageerror", "dialog"):
            page.on(event, lambda problem: problems.append(problem))
        page.on(
            "request",
            lambda request: (
                request.url.startswith(("file:", "data:", "blob:", "http://127.0.0.1:")) or problems.append(request.url)
            ),
        )
        yield page
        assert problems == []
