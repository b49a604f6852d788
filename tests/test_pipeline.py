"""Real DVC, on projects from `vad init`."""

import json
import shutil
import sys

import numpy as np
import pytest
from dvc.repo import Repo

import vad
from tests.projects import (
    commit_all,
    create_project,
    create_scene,
    parse_stage_names,
    reproduce,
    set_params,
    strip_matrix_keys,
)
from tests.support import (
    ROOT,
    read_csv,
    run_command,
    select_settings,
    write_images,
    write_video,
)
from vad.core.yaml_files import read_params
from vad.datasets import synthetic
from vad.pipeline.configuration import create_config_files
from vad.pipeline.context import open_stage
from vad.pipeline.params import load_project_settings
from vad.pipeline.steps import get_step_stage

pytestmark = pytest.mark.usefixtures("lock_shared_path")

AFTER_SCORE = {"events", "evaluate", "aggregate", "report"}
AFTER_INFERENCE = {"calibrate", "score", *AFTER_SCORE}
AFTER_FITTING = {"infer_normal", "infer_test", *AFTER_INFERENCE}
CDBN_NETWORKS = {f"train_cdbn@gate-{modality}" for modality in ("visual", "energy", "motion")}
CDBN_STEPS = {"energy_features@gate", *CDBN_NETWORKS, "train_fusion@gate", "fit_svm@gate"}
PACE_STEPS = {"train_pace@gate", "fit_places@gate"}
VAE_STEPS = {"train_vae@gate", "fit_gaussians@gate"}


def name_run_stages(*names):
    return {f"{name}@gate-{detector}" for name in names for detector in ("pace", "vae", "cdbn")}


# For a change to each section, the stages that it invalidates directly. A later stage reruns if their outputs change.
INVALIDATED_STAGES = [
    ("scenes.gate.fps", 20, {"inventory@gate", "aggregate"}),
    ("detectors", ["cdbn", "vae", "pace"], {"report@gate", "aggregate"}),
    ("seed", 1, PACE_STEPS | VAE_STEPS | CDBN_STEPS),
    ("seeds", [0, 1], PACE_STEPS | VAE_STEPS | CDBN_STEPS | name_run_stages(*AFTER_FITTING - {"aggregate", "report"})),
    ("evaluate.region_iou", 0.3, name_run_stages("evaluate")),
    ("preset.vae", "paper", {*VAE_STEPS, "calibrate@gate-vae"}),
    ("preset.cdbn", "paper", {*CDBN_STEPS, "pictures@gate", "calibrate@gate-cdbn"}),
    ("extract.color", True, {"extract@gate"}),
    ("extract.fps", 20, {"inventory@gate", "extract@gate"}),
    ("train_pace.steps", 31, PACE_STEPS),
    ("fit_places.speed", 0.1, {"calibrate@gate-pace"}),
    ("train_vae.steps", 11, VAE_STEPS),
    ("fit_gaussians.shrinkage", 0.1, {"fit_gaussians@gate"}),
    ("energy_features.power", 1, {"energy_features@gate", "fit_svm@gate", "pictures@gate"}),
    ("train_cdbn.motion.steps", 12, {"train_cdbn@gate-motion", "train_fusion@gate", "fit_svm@gate"}),
    ("train_fusion.steps", 12, {"train_fusion@gate", "fit_svm@gate"}),
    ("fit_svm.nu", 0.1, {"fit_svm@gate"}),
    ("fit_differencing.motion", 0.1, set()),
    ("dino_features.layer", 8, set()),
    ("dino_bank.tokens", 500, set()),
    ("fuse_pace_dino.dino", 0.5, set()),
    ("smoothing.vae.steps_before", 1, {"calibrate@gate-vae"}),
    ("events.alarms_per_hour", 50, name_run_stages("calibrate")),
    ("check.tolerance.pace.frame_auc", 0.1, set()),
]


def assert_stages_equal_the_api(project, scene, detector, changes, tmp_path):
    model = vad.fit(scene / "normal", detector, select_settings(detector) | changes)
    assert model.digest == vad.load(project / f"artifacts/models/gate/{detector}.vad").digest
    vad.score(model, scene / "test", tmp_path / detector)
    for table in ("scores", "events"):
        assert read_csv(tmp_path / f"{detector}/{table}.csv") == read_csv(
            project / f"artifacts/{table}/gate/{detector}/{table}.csv"
        )


def test_each_params_section_invalidates_exactly_its_stages(tmp_path, monkeypatch):
    scene = create_scene(tmp_path / "scene")
    project = create_project(tmp_path, scene, "pace", "vae", "cdbn")
    reproduce(project)
    for detector in ("pace", "vae", "cdbn"):
        assert_stages_equal_the_api(project, scene, detector, {}, tmp_path)
    cdbn_metrics = json.loads((project / "metrics/gate/cdbn.json").read_text())
    assert cdbn_metrics["svm_nu"] in (0.15, 0.25) and cdbn_metrics["svm_gamma"] in (0.1, 0.3, 1)
    assert [row["cue"] for row in cdbn_metrics["cues"]] == ["visual", "energy", "motion"]
    assert len(list(project.glob("artifacts/pictures/gate/*.png"))) == 3
    for name in ("fusion", "visual_layer_1", "visual_layer_2"):
        assert all(float(row["loss"]) > 0 for row in read_csv(project / f"metrics/gate/plots/cdbn_{name}_loss.csv"))

    monkeypatch.chdir(project)
    sections = {key.split(".")[0] for key, _, _ in INVALIDATED_STAGES}
    assert set(read_params(project / "params.yaml")) - sections == {"synthesize", "plugins", "device"}
    original_params = (project / "params.yaml").read_text()
    for key, value, expected_stages in INVALIDATED_STAGES:
        set_params(project, {key: value})
        for path, text in create_config_files(load_project_settings()).items():
            if path.read_text() != text:
                path.unlink()  # it is a hard link into DVC's cache
                path.write_text(text)
        with Repo(str(project)) as repo:
            assert set(repo.status()) - {"configure"} == expected_stages, key
        (project / "params.yaml").write_text(original_params)

    set_params(project, {"extract.color": True, "fit_places.speed": 0.1, "smoothing.cdbn.height": 2})
    stages = reproduce(project, "score")
    vae_stages = {*VAE_STEPS, "infer_normal@gate-vae", "infer_test@gate-vae"}
    assert stages == {
        "extract@gate",
        *vae_stages,
        *name_run_stages("calibrate", "score"),
    }


def test_project_workflow_reruns_only_what_a_change_affects(tmp_path):
    scene = create_scene(tmp_path / "it's a $cene")
    project = create_project(tmp_path, scene, "differencing")
    assert strip_matrix_keys(reproduce(project)) == {"inventory", "extract", "fit_differencing", *AFTER_FITTING}
    assert reproduce(project) == set()
    commit_all(project)
    run_command(project, "vad", "check")

    changes = {"smoothing.differencing.height": 0.1, "events.alarms_per_hour": 500}
    set_params(project, changes)
    assert "stale, since" in run_command(project, "vad", "check", status=1).stdout
    assert strip_matrix_keys(reproduce(project)) == AFTER_INFERENCE
    assert_stages_equal_the_api(project, scene, "differencing", changes, tmp_path)
    assert "frame_auc" in run_command(project, "dvc", "metrics", "diff").stdout
    plots = json.loads(run_command(project, "dvc", "plots", "diff", "--json").stdout)
    assert "metrics/gate/plots/differencing_frame_roc.csv" in plots["data"] and not plots.get("errors")

    (scene / "labels.csv").write_text("clip,start_frame,end_frame\nb,0,50\n")
    assert strip_matrix_keys(reproduce(project)) == {"inventory", "evaluate", "aggregate", "report"}
    assert "FAIL | gate differencing frame_auc" in run_command(project, "vad", "check", status=1).stdout

    run_command(project, "vad", "init", ".", "--scene", f"yard={create_scene(tmp_path / 'yard', has_labels=False)}")
    assert {stage.partition("@")[2] for stage in reproduce(project)} == {"yard", "yard-differencing", ""}
    assert "no labels" in json.loads((project / "metrics/summary.json").read_text())["yard"]["differencing"]["reason"]

    (scene / "test/bad.mp4").write_text("not a video")
    process = run_command(project, "dvc", "repro", status=255)
    assert "bad.mp4" in process.stderr and "extract@gate" not in parse_stage_names(process.stdout)
    assert len(read_csv(project / "artifacts/scores/gate/differencing/scores.csv")) == 120
    assert "bad.mp4" in (project / "artifacts/reports/gate/report.html").read_text()
    assert json.loads((project / "metrics/gate/differencing.json").read_text())["frame_auc"] is None

    set_params(project, {"evnets": {"alarms_per_hour": 2}})
    assert "evnets is not a setting" in run_command(project, "dvc", "repro", status=255).stderr


def test_video_in_a_project_enters_neither_git_nor_the_remote(tmp_path):
    scene = create_scene(tmp_path / "my project/video [1]")
    (scene / "test/b.mp4").rename(scene / "test/b.MOV")
    project = create_project(tmp_path, scene, "differencing")
    shutil.copy(scene / "normal/a.mp4", project / "unused.MP4")
    run_command(project, "dvc", "remote", "add", "--default", "storage", tmp_path / "remote")
    reproduce(project)
    vad.score(
        vad.load(project / "artifacts/models/gate/differencing.vad"), scene / "test", project / "out", overlay=True
    )
    vad.write_report(project / "out")
    commit_all(project)

    output = run_command(
        project, "dvc", "exp", "run", "--temp", "--name", "loud", "-S", "events.alarms_per_hour=5000"
    ).stdout
    assert {"calibrate", "events"} <= strip_matrix_keys(parse_stage_names(output)) <= {"calibrate", *AFTER_SCORE}
    table = run_command(project, "vad", "compare", "HEAD", "loud").stdout
    assert "| events.alarms_per_hour |" in table and "| loud     | 5000 " in table and "seed" not in table
    assert table == run_command(project, "vad", "compare", "--experiments").stdout
    run_command(project, "dvc", "exp", "apply", "loud")
    run_command(project, "git", "add", "-A")
    changed_paths = run_command(project, "git", "diff", "--cached", "--name-only").stdout.splitlines()
    assert {path.split("/")[0] for path in changed_paths} == {"params.yaml", "dvc.lock", "metrics"}
    objects = run_command(project, "git", "rev-list", "--objects", "--all").stdout.lower()
    assert "video [1]/labels.csv" in objects
    assert not any(suffix in objects for suffix in (".mp4", ".mov", ".jpg", ".u8", ".npy", ".py"))

    run_command(project, "dvc", "push")
    pushed_contents = {path.read_bytes() for path in (tmp_path / "remote").rglob("*") if path.is_file()}
    assert (project / "artifacts/models/gate/differencing.vad").read_bytes() in pushed_contents
    video_paths = [
        path for path in (project / "artifacts").rglob("*") if path.suffix in (".npy", ".mp4", ".jpg", ".u8")
    ]
    assert video_paths and not any(path.read_bytes() in pushed_contents for path in video_paths)


def test_stages_killed_before_a_rename_or_on_a_full_disk_give_the_same_results(tmp_path):
    scene = create_scene(tmp_path / "scene")
    baseline_project, project = (
        create_project(tmp_path / name, scene, "differencing") for name in ("baseline", "killed")
    )
    reproduce(baseline_project)
    # A limit on the file size fails writes as a full disk does.
    command = "dvc repro inventory && ulimit -f 1000 && python -m vad.stages.extract --scene gate"
    assert "error:" in run_command(project, "bash", "-c", command, status=1).stderr
    assert not list(project.glob("artifacts/frames/*"))

    # Python imports this in every stage. It kills each stage once, when its first output is about to appear.
    (tmp_path / "sitecustomize.py").write_text(
        "import os, pathlib, sys\n"
        f"marker = pathlib.Path({str(tmp_path)!r}, 'killed-' + os.environ.get('DVC_STAGE', ''))\n"
        "def kill_stage(event, arguments):\n"
        "    if event == 'os.rename' and '.vad-tmp-' in str(arguments[0]):\n"
        "        marker.touch(), os._exit(9)\n"
        "if 'DVC_STAGE' in os.environ and not marker.exists():\n"
        "    sys.addaudithook(kill_stage)\n"
    )
    # With --keep-going DVC would skip the later stages, so each run gets one stage further.
    for _ in range(15):
        if not run_command(project, "dvc", "repro", status=None, PYTHONPATH=str(tmp_path)).returncode:
            break
    assert len(list(tmp_path.glob("killed-*"))) == 11
    for name in (
        "metrics/gate/differencing.json",
        "metrics/summary.json",
        "artifacts/scores/gate/differencing/scores.csv",
    ):
        assert (project / name).read_text() == (baseline_project / name).read_text()
    assert not list(project.glob("*/**/.vad-tmp-*"))


def test_edit_during_a_stage_fails_it_and_discards_its_checkpoint(scene, tmp_path, monkeypatch):
    project = create_project(tmp_path, scene, "pace")
    monkeypatch.chdir(project)
    (project / "artifacts/frames/gate/gray").mkdir(parents=True)
    stage = get_step_stage("pace", "train_pace")
    with pytest.raises(vad.VadError, match="changed during the run"), open_stage(stage, scene="gate") as first:
        for path in (first.outputs["arrays"], first.checkpoint_directory / "pace.pt"):
            path.parent.mkdir(parents=True)
            path.touch()
        set_params(project, {"train_pace.steps": 31})
    assert not first.outputs["arrays"].exists()
    with open_stage(stage, scene="gate") as second:
        assert second.checkpoint_directory != first.checkpoint_directory and not first.checkpoint_directory.exists()
        assert set(second.params) == {"seed", "seeds", "preset", "train_pace"}
        set_params(project, {"train_vae.steps": 31})  # another stage's setting

    (project / "artifacts/config/stages").mkdir(parents=True)
    (project / "artifacts/config/stages/train_pace").write_text("the digest of earlier code")
    monkeypatch.setenv("DVC_STAGE", "train_pace@gate")
    with pytest.raises(vad.VadError, match="changed during the run"), open_stage(stage, scene="gate"):
        pytest.fail("the stage ran with code that DVC does not record")


def test_shanghaitech_gets_a_model_per_camera_and_a_pooled_auc(tmp_path):
    root = tmp_path / "campus"
    (root / "testing/test_frame_mask").mkdir(parents=True)
    for camera in (1, 12):
        write_video(
            root / f"training/videos/{camera:02}_001.avi", [image for image, _ in synthetic.render_clip(camera, 0, 200)]
        )
        images, masks = zip(*synthetic.render_clip(camera, 1, 90, "cyclist"), strict=True)
        write_images(root / f"testing/frames/{camera:02}_0014", images, "{:03}.jpg", first=0)
        np.save(root / f"testing/test_frame_mask/{camera:02}_0014.npy", np.any(masks, axis=(1, 2)).astype(np.uint8))
    project = create_project(tmp_path, root, "differencing")
    set_params(project, {"seeds": [3, 4]})
    reproduce(project, "aggregate")
    summary = json.loads((project / "metrics/summary.json").read_text())
    assert list(summary) == ["gate_01", "gate_12", "shanghaitech-all"]
    assert summary["shanghaitech-all"]["differencing"]["scenes"] == 2
    assert summary["shanghaitech-all"]["differencing"]["frame_auc"] > 0.5


def test_copy_installed_from_a_git_url_runs_and_notices_an_upgrade(tmp_path):
    checkout, site = tmp_path / "checkout", tmp_path / "site"
    shutil.copytree(ROOT, checkout, ignore=shutil.ignore_patterns(".*", "artifacts", "data", "dist", "__pycache__"))
    run_command(checkout, "git", "init")
    commit_all(checkout)
    pip_options = ["--no-deps", "--no-index", "--no-build-isolation", "--target", site]
    run_command(tmp_path, sys.executable, "-m", "pip", "install", *pip_options, f"git+{checkout.as_uri()}")
    shutil.rmtree(checkout)
    assert {path.name.split("-")[0] for path in site.iterdir()} == {"bin", "vad", "vad_pipeline"}
    project, variables = tmp_path / "project", {"PYTHONPATH": str(site)}
    scene_option = f"gate={create_scene(tmp_path / 'scene')}"
    run_command(
        tmp_path, site / "bin/vad", "init", project, "--scene", scene_option, "--detector", "differencing", **variables
    )
    assert "report@gate" in reproduce(project, **variables)
    commit_all(project)

    def upgrade_file(name):
        with (site / name).open("a") as file:
            file.write("# a later release\n")

    upgrade_file("vad/video/streams/source.py")
    assert reproduce(project, **variables) == set()
    upgrade_file("vad/report/page.py")
    assert "the code of report" in run_command(project, "vad", "check", status=1, **variables).stdout
    assert reproduce(project, **variables) == {"report@gate"}
