import hashlib
import io
import tarfile
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler

import av
import numpy as np
import pytest

import vad
from tests.support import DATA_DIRECTORY, requires_data, select_settings, serve_http, write_images, write_video
from vad.core.digests import DigestCache
from vad.datasets.download import Archive, download_archives
from vad.datasets.inventory import check_directory_links, check_labels, check_train_test_leakage
from vad.datasets.layouts import open_layout


@pytest.fixture
def ucsd(normal_frames, tmp_path):
    write_images(tmp_path / "Train/Train001", normal_frames[:12], "{:03}.tif")
    for number in (1, 2):
        write_images(tmp_path / f"Test/Test00{number}", normal_frames[20 * number :][:12], "{:03}.tif")
    write_images(
        tmp_path / "Test/Test002_gt", [np.full((4, 4), 255 * (n > 5), np.uint8) for n in range(12)], "frame{:03}.bmp"
    )
    (tmp_path / "Test/scene.m").write_text("a.gt_frame = [2:4];\na.gt_frame = [7:12];\n")
    (tmp_path / "Test/._scene.m").write_bytes(b"\0\xff")
    (tmp_path / "Test/scene.m~").write_text("a.gt_frame = [1:1];")
    return tmp_path


def test_ucsd_layout(ucsd):
    layout = open_layout(ucsd)
    ground_truth_by_clip = layout.read_ground_truth({clip.name: np.arange(12) for clip in layout.test})
    assert {name: ground_truth.intervals for name, ground_truth in ground_truth_by_clip.items()} == {
        "Test001": [range(1, 4)],
        "Test002": [range(6, 12)],
    }
    assert ground_truth_by_clip["Test001"].read_masks is None
    assert [mask.any() for mask in ground_truth_by_clip["Test002"].read_masks()] == list(
        ground_truth_by_clip["Test002"].labels
    )


def test_label_count_mismatch_is_refused(ucsd):
    (ucsd / "Test/Test002_gt/frame012.bmp").unlink()
    with pytest.raises(vad.UsageError, match="labels 11 frames, but Test002 has 12"):
        check_labels(open_layout(ucsd), None)


def test_a_pickled_label_file_is_never_loaded(normal_frames, tmp_path):
    class Payload:
        def __reduce__(self):
            return open, (tmp_path / "ran", "w")

    write_images(tmp_path / "testing/frames/01_0001", normal_frames[:3])
    write_video(tmp_path / "training/videos/01_001.avi", normal_frames[3:6])
    (tmp_path / "testing/test_frame_mask").mkdir()
    np.save(tmp_path / "testing/test_frame_mask/01_0001.npy", np.array([Payload()]))
    with pytest.raises(vad.UsageError, match="plain NumPy"):
        check_labels(open_layout(tmp_path, 1), None)
    assert not (tmp_path / "ran").exists()


def test_train_test_leakage_is_refused(normal_frames, cyclist_frames, tmp_path):
    source = write_video(tmp_path / "normal/a.mp4", normal_frames, options={"crf": "10"})
    write_video(tmp_path / "test/b.mp4", cyclist_frames)
    check_train_test_leakage(open_layout(tmp_path), DigestCache(tmp_path / "digests.json"))
    with av.open(source) as source_container, av.open(tmp_path / "test/cut.mkv", "w") as cut:
        stream = cut.add_stream_from_template(source_container.streams.video[0])
        for packet in list(source_container.demux())[:50]:
            packet.stream = stream
            cut.mux(packet)
    with pytest.raises(vad.UsageError, match="cut shares frames with the normal clip a"):
        check_train_test_leakage(open_layout(tmp_path), DigestCache(tmp_path / "digests.json"))


def test_linked_subdirectory_is_refused(ucsd):
    (ucsd / "Train/Train002").symlink_to(ucsd / "Train/Train001")
    with pytest.raises(vad.UsageError, match="Train002 is a link"):
        check_directory_links(ucsd)


@requires_data
@pytest.mark.parametrize("detector", ["pace", "vae", "cdbn"])
def test_each_detector_runs_on_the_avenue_sample(detector, tmp_path):
    layout = open_layout(DATA_DIRECTORY / "avenue")
    assert [clip.name for clip in layout.test] == ["08", "17", "18", "19", "20", "21"]
    model = vad.fit(layout.normal[-1].path, detector, select_settings(detector) | {"extract.color": True})
    clip = vad.score(model, layout.test[-1].path, tmp_path).clips["21"]
    truth = layout.read_ground_truth({"21": clip.times_s})["21"]
    metrics = vad.evaluate(clip.scores, truth.labels, maps=list(clip.maps()), masks=list(truth.read_masks()))
    assert metrics["frames"] == 76 and 0 < metrics["anomalous_frames"] < 76
    assert 0 <= metrics["pixel_auc"] <= metrics["frame_auc"] <= 1


@pytest.fixture
def publish_archive(tmp_path):
    (tmp_path / "site").mkdir()
    with serve_http(partial(SimpleHTTPRequestHandler, directory=tmp_path / "site")) as port:

        def write_archive(name, members, sha256=None):
            path = tmp_path / "site" / name
            with zipfile.ZipFile(path, "w") if name.endswith(".zip") else tarfile.open(path, "w:gz") as archive:
                for member in members:
                    if name.endswith(".zip"):
                        archive.writestr(member, "")
                    else:
                        archive.addfile(tarfile.TarInfo(member), io.BytesIO())
            return Archive(
                f"http://127.0.0.1:{port}/{name}",
                sha256 or hashlib.sha256(path.read_bytes()).hexdigest(),
                "set",
            )

        yield write_archive


@pytest.mark.parametrize("name", ["set.zip", "set.tar.gz"])
def test_download_verifies_and_unpacks(name, publish_archive, tmp_path):
    with pytest.raises(vad.VadError, match="SHA-256"):
        download_archives([publish_archive(name, ["set/a.tif"], "0" * 64)], tmp_path / "data")
    assert not list((tmp_path / "data").iterdir())
    download_archives([publish_archive(name, ["set/a.tif"])], tmp_path / "data")
    assert sorted(path.name for path in (tmp_path / "data").rglob("*")) == ["a.tif", "set"]


def test_archive_cannot_write_outside_its_directory(publish_archive, tmp_path):
    with pytest.raises(vad.VadError, match="safely"):
        download_archives([publish_archive("set.tar.gz", ["set/a", "../../escaped"])], tmp_path / "data")
    download_archives([publish_archive("set.zip", ["set/a", "../../escaped"])], tmp_path / "data")
    assert not list(tmp_path.rglob("escaped"))
