"""`vad review`: its server on loopback, its page in real Chromium, and what happens to verdicts afterwards."""

import http.client
import json
import re
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import closing, contextmanager
from urllib.parse import urlsplit

import av
import numpy as np
import psutil
import pytest
from playwright.sync_api import expect

import vad
from tests.support import assert_one_error, invoke_vad, read_tree, record_verdicts, write_images, write_video
from vad.datasets.labels import read_labels
from vad.engine.results.index import open_results
from vad.engine.review.verdicts import match_verdicts, read_verdicts
from vad.report.review import Review
from vad.video.files.clips import Clip, ClipReader
from vad.video.files.timeline import FrameRate

NOTE = '=HYPERLINK("x"), 1, 2\n<b>3, 4, 5</b> \u00e9'


@contextmanager
def serve_review(directory):
    command = [sys.executable, "-m", "vad", "review", directory]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().strip(), process
        finally:
            process.send_signal(signal.SIGTERM)


def send_request(address, path, method="GET", body=None, **headers):
    """`path` is sent as it is, after the token unless it starts with a slash."""
    parts = urlsplit(address)
    with closing(http.client.HTTPConnection(parts.netloc)) as connection:
        content = None if body is None else json.dumps(body)
        headers = {"Content-Type": "application/json"} | headers
        connection.request(method, path if path.startswith("/") else parts.path + path, content, headers)
        response = connection.getresponse()
        return response.status, response.read()


def list_labels(directory):
    matches = match_verdicts(open_results(directory), list(read_verdicts(directory)))
    return {name: verdict.label for (name, _), verdict in matches.items()}


@pytest.fixture
def results(model, scene, tmp_path):
    clips = [shutil.copy(scene / f"test/{name}.mp4", tmp_path) for name in ("cart", "cyclist")]
    vad.score(model, clips, tmp_path / "out")
    return tmp_path / "out"


def test_verdicts_notes_and_undo_survive_a_kill_and_export_as_labels(page, results, tmp_path):
    with serve_review(results) as (address, process):
        page.goto(f"{address}#sort=time")
        page.click(".event")
        page.keyboard.press("n")
        page.keyboard.insert_text(NOTE)
        page.keyboard.press("Enter")
        page.keyboard.press("f")
        expect(page.locator("#position")).to_have_text("2 of 2")
        page.keyboard.press("u")
        expect(page.locator("#position")).to_have_text("1 of 2")
        assert list_labels(results) == {"cart": ""}
        page.keyboard.press("i")
        expect(page.locator("#position")).to_have_text("2 of 2")
        page.click("#false_alarm")
        expect(page.locator(".event .badge")).to_have_text(["Incident", "False alarm"])
        process.kill()
        process.wait()
        page.click("#incident")
        expect(page.locator("#save-status")).to_contain_text("Not saved")
        expect(page.locator("#false_alarm")).to_have_attribute("aria-pressed", "true")
    with serve_review(results) as (address, _):
        page.goto(f"{address}#verdict=incident")
        expect(page.locator(".event .note")).to_have_text([NOTE])
        with page.expect_download() as download:
            page.click("#export")
        download.value.save_as(tmp_path / "labels.csv")
    assert "\"'=HYPERLINK" in (tmp_path / "labels.csv").read_text()
    index = open_results(results)
    ground_truth = read_labels(tmp_path / "labels.csv", {clip.name: clip.times_s for clip in index.batch.clips})
    (event,) = index.detected.events["cart"]
    assert np.flatnonzero(ground_truth["cart"].labels).tolist() == list(range(event.start_frame, event.end_frame + 1))
    assert not ground_truth["cyclist"].labels.any()
    page.goto(f"{vad.write_report(results).as_uri()}#sort=time")
    expect(page.locator(".event .badge")).to_have_text(["Incident", "False alarm"])


def test_drawn_zone_becomes_an_ignore_mask_and_download_has_no_overlay(page, model, results, tmp_path):
    with serve_review(results) as (address, _):
        page.goto(f"{address}#clip=cyclist")
        page.click(".event")
        with page.expect_download() as download:
            page.click("#download")
        download.value.save_as(tmp_path / "event.mp4")
        page.click("#edit-zones")
        page.wait_for_function("document.querySelector('#zone-canvas img').naturalWidth > 0")
        box = page.locator("#zone-canvas").bounding_box()
        page.mouse.move(box["x"] + 1, box["y"] + box["height"] / 4)
        page.mouse.down()
        page.mouse.move(box["x"] + box["width"] + 20, box["y"] + box["height"] + 20)
        page.mouse.up()
        expect(page.locator("#zone-status")).to_have_text("Saved: 1 zone.")
        masked = model.adjusted(ignore=results / "review/ignore.png")
        assert masked.postprocessor.ignore_mask.mean() == pytest.approx(0.75, abs=0.03)
        assert send_request(address, "zones", "PUT", [[0, 0, 1, 1]])[0] == 409
        page.reload()
        page.click("#edit-zones")
        expect(page.locator("#zones span")).to_have_count(1)
        page.click("#remove-zone")
        expect(page.locator("#zone-status")).to_have_text("Saved: 0 zones.")
        assert not (results / "review/ignore.png").exists()
    exported, source = (
        np.stack([frame.to_ndarray(format="gray") for frame in av.open(tmp_path / name).decode()]).astype(int)
        for name in ("event.mp4", "cyclist.mp4")
    )
    assert exported.shape == source.shape and np.abs(exported - source).max() < 45


def test_server_refuses_whatever_is_not_its_own_page(results, tmp_path):
    with serve_review(results) as (address, process):
        connections = psutil.Process(process.pid).net_connections()
        assert {connection.laddr.ip for connection in connections} == {"127.0.0.1"}
        status, html = send_request(address, "")
        event_id, media = (re.search(f'"{key}": "(.+?)"', html.decode())[1] for key in ("id", "media"))
        assert status == 200 and send_request(address, f"{media}.mp4", Range="bytes=0-9")[0] == 206
        (results / "report-media/link.mp4").symlink_to(tmp_path / "cart.mp4")
        files = read_tree(results)
        path, verdict = f"events/{event_id}/verdict", {"label": "incident", "note": ""}
        for refused_path in ("/", f"/{media}.jpg", "/docs", f"{urlsplit(address).path[:-2]}/", "/%C3%A9/"):
            assert send_request(address, refused_path)[0] == 403
        for headers in ({"Host": "example.org"}, {"Origin": "http://example.org"}, {"Origin": "http://127.0.0.1:1"}):
            assert (
                send_request(address, "", **headers)[0]
                == send_request(address, path, "PUT", verdict, **headers)[0]
                == 403
            )
        for name in (
            "link.mp4",
            "../../cart.mp4",
            "..%2F..%2Fcart.mp4",
            "../maps/index.json",
            "%00.mp4",
            "x" * 300 + ".mp4",
        ):
            assert send_request(address, f"report-media/{name}")[0] == 404
        assert send_request(address, path, "PUT", verdict | {"label": "other"})[0] == 422
        assert send_request(address, path, "PUT", verdict | {"note": "x" * 2001})[0] == 422
        assert send_request(address, "events/0/verdict", "PUT", verdict)[0] == 409
        assert read_tree(results) == files
        for name in ("cart", "cyclist"):
            (tmp_path / f"{name}.mp4").unlink()
        status, message = send_request(address, f"events/{event_id}/video")
        assert status == 409 and b"is gone" in message


def test_unusable_directory_or_port_gives_one_message(results, tmp_path):
    assert_one_error(invoke_vad("review", tmp_path / "nothing"), 2, "no finished results")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        assert_one_error(invoke_vad("review", results, "--port", listener.getsockname()[1]), 1, "--port")
    record_verdicts(results, cart="incident")
    (path,) = results.glob("review/*.json")
    path.write_text("{")
    assert_one_error(invoke_vad("review", results), 2, path.name)


def test_verdicts_follow_their_video_through_rescoring(model, results, scene, tmp_path):
    record_verdicts(results, cart="incident", cyclist="false_alarm")
    moved_path = (tmp_path / "cart.mp4").rename(tmp_path / "moved.mp4")
    vad.score(model.adjusted(300), [moved_path, tmp_path / "cyclist.mp4"], results)
    assert list_labels(results) == {"moved": "incident", "cyclist": "false_alarm"}
    shutil.copy(scene / "test/cart.mp4", tmp_path / "cyclist.mp4")
    shutil.copy(scene / "test/cyclist.mp4", moved_path)
    vad.score(model, [moved_path, tmp_path / "cyclist.mp4"], results, replace=True)
    assert list_labels(results) == {"moved": "false_alarm", "cyclist": "incident"}


def test_verdict_stays_with_a_recording_that_grows(model, cyclist_frames, tmp_path):
    directory = write_images(tmp_path / "camera", cyclist_frames[:180])
    vad.score(model, directory, tmp_path / "out")
    record_verdicts(tmp_path / "out", camera="incident")
    for first in (181, 191):
        write_images(directory, cyclist_frames[first - 1 :][:10], first=first)
        vad.score(model, directory, tmp_path / "out")
        assert list_labels(tmp_path / "out") == {"camera": "incident"}
    record_verdicts(tmp_path / "out", camera="")
    assert not list(read_verdicts(tmp_path / "out"))


def test_event_across_two_files_is_exported_from_both(model, cyclist_frames, tmp_path):
    for name, frames in (("12-00-00", cyclist_frames[:100]), ("12-00-04", cyclist_frames[100:])):
        write_video(tmp_path / f"night/gate_2026-03-01_{name}.mp4", frames)
    vad.score(model, tmp_path / "night", tmp_path / "out")
    (event_id,) = record_verdicts(tmp_path / "out", **{"gate_2026-03-01_12-00-00": "incident"})
    review = Review(tmp_path / "out")
    first, second = (row.split(",") for row in review.format_labels().splitlines()[1:])
    assert (first[2], second[1]) == ("99", "0") and int(second[2]) == pytest.approx(50, abs=9)
    review.export_event(event_id, tmp_path / "event.mp4")
    assert len(list(av.open(tmp_path / "event.mp4").decode())) == 200


@pytest.mark.parametrize("seed", range(3))
def test_reading_intervals_equals_filtering_the_whole_clip(seed, normal_frames, tmp_path):
    clip = Clip("clip", write_video(tmp_path / "clip.mp4", normal_frames, options={"g": "12"}))
    rng = np.random.default_rng(seed)
    intervals_s = [(start_s, start_s + rng.uniform(0, 1)) for start_s in rng.uniform(-1, 8.5, 6)]
    expected = [frame for frame in ClipReader(clip) if any(start <= frame.time_s <= end for start, end in intervals_s)]
    frames = list(clip.read_intervals(FrameRate(), intervals_s))
    assert [frame.index for frame in frames] == [frame.index for frame in expected]
    assert all(
        np.array_equal(*(frame.av_frame.to_ndarray() for frame in pair)) for pair in zip(frames, expected, strict=True)
    )


def test_clip_whose_path_is_not_utf_8_is_reviewed_and_learned(model, scene, tmp_path):
    results = vad.score(model, shutil.copy(scene / "test/cart.mp4", tmp_path / "caf\udce9.mp4"), tmp_path / "out")
    record_verdicts(tmp_path / "out", **dict.fromkeys(results.clips, "false_alarm"))
    with serve_review(tmp_path / "out") as (address, _):
        assert send_request(address, "")[0] == send_request(address, "labels.csv")[0] == 200
    assert len(vad.update(model, reviewed=tmp_path / "out").stopped) == 1
