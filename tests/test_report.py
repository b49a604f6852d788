"""The offline report, in real Chromium."""

import re
import shutil
from dataclasses import replace

import av
import numpy as np
import pytest
from playwright.sync_api import expect

import vad
from tests.support import write_video
from vad.engine.results.index import open_results
from vad.report.excerpts import BOX_COLOR
from vad.report.page import write_page
from vad.report.runs import Run

MARKUP_NAME = "<img src=x onerror=alert(1)> & {{7}} #1"
RECORDER_NAME = "Carpark-North-Entrance_channel03_mainstream_2026-12-31_23-59-50"


def write_events_page(model, scene, directory, create_events):
    """Write a report of the cart's clip, with other events in place of its own."""
    vad.score(model, scene / "test/cart.mp4", directory)
    index = open_results(directory)
    detected = replace(index.detected, events={"cart": create_events(index.detected.events["cart"][0])})
    return write_page(directory, "many", [Run("pace", index.batch, detected, None, lambda _: None, lambda *_: {})])


@pytest.fixture
def night_report(model, normal_frames, cyclist_frames, scene, tmp_path):
    """A recording across midnight with a cyclist at 00:00:00, a cart with no clock, and a flipped camera."""
    clips = [
        write_video(tmp_path / f"{RECORDER_NAME}.mp4", normal_frames + cyclist_frames, options={"g": "25"}),
        scene / "test/cart.mp4",
        write_video(tmp_path / "\u05de\u05e6\u05dc\u05de\u05d4.mp4", [frame[::-1] for frame in normal_frames[:50]]),
    ]
    vad.score(model, clips, tmp_path / "out")
    return vad.write_report(tmp_path / "out")


def test_moved_report_plays_and_compares_runs(page, model, normal_frames, cyclist_frames, tmp_path):
    clips = [
        write_video(tmp_path / f"{MARKUP_NAME}.mp4", normal_frames + cyclist_frames),
        write_video(tmp_path / "quiet.mp4", normal_frames),
    ]
    vad.score(model, clips, tmp_path / "out")
    vad.score(model.adjusted(5000), clips[:1], tmp_path / "other")
    (tmp_path / "labels.csv").write_text(f"clip,start_frame,end_frame\n{MARKUP_NAME},260,349\n")
    vad.write_report(tmp_path / "out", tmp_path / "labels.csv", [tmp_path / "other"])
    page.goto((shutil.move(tmp_path / "out", tmp_path / "moved") / "report.html").as_uri())

    expect(page.locator(".event .name")).to_have_text([MARKUP_NAME])
    expect(page.locator("#runs button")).to_have_text(["pace (out)", "pace (other)"])
    expect(page.locator("#warnings")).to_contain_text("pace (other) was scored on other clips")
    expect(page.locator("#dates")).to_contain_text(re.compile(r"Written \d+ \w+ 20\d\d"))
    page.locator(".timeline svg").first.click()
    expect(page.locator("#player-details")).to_contain_text(MARKUP_NAME)
    page.wait_for_function("document.querySelector('video').currentTime > 0.3")
    page.click("#close")
    expect(page.locator("#curves polyline")).to_have_count(2)
    page.locator("#runs button").last.click()
    assert page.locator(".event").count() > 1


def test_events_are_sorted_filtered_linked_and_walked_by_keyboard(page, night_report):
    page.goto(night_report.as_uri())
    expect(page.locator("#unmonitored .event")).to_contain_text(["Moved"])
    severities = [
        float(text.split("\N{MULTIPLICATION SIGN}")[0]) for text in page.locator("#events .score").all_inner_texts()
    ]
    assert len(severities) == 2 and severities == sorted(severities, reverse=True)
    page.select_option("[name=sort]", "time")
    expect(page.locator("#events .name")).to_have_text([RECORDER_NAME, "cart"])
    page.locator(".event").first.focus()
    page.keyboard.press("Enter")
    page.keyboard.press("ArrowRight")
    expect(page.locator("#position")).to_have_text("2 of 3")
    link = page.url
    page.keyboard.press("Escape")
    expect(page.locator(".event").nth(1)).to_be_focused()
    page.keyboard.press("ArrowLeft")
    expect(page.locator(".event").first).to_be_focused()
    page.select_option("[name=clip]", "cart")
    expect(page.locator(".event")).to_have_count(1)
    page.select_option("[name=reason]", "moved")
    expect(page.locator("#no-events")).to_have_text("No anomaly matches the filters.")
    page.goto("about:blank")
    page.goto(link)
    expect(page.locator("#player-details")).to_contain_text("cart")


@pytest.mark.parametrize("page", [{"timezone_id": "Asia/Tokyo"}], indirect=True)
def test_player_marks_the_box_and_span_on_the_clips_clock(page, night_report):
    page.goto(f"{night_report.as_uri()}#sort=time")
    expect(page.locator(".ticks").first).to_contain_text("00:00:00")
    page.click(".event")
    expect(page.locator("#player-details")).to_contain_text("1 Jan 2027, 00:00:00")
    page.wait_for_function("document.querySelector('video').currentTime > 0")
    page.click("#play")
    page.fill("#seek", "0.1")
    expect(page.locator("#clock")).to_have_text("23:59:58")
    span, scrubber = (page.locator(selector).bounding_box() for selector in ("#span", "#scrubber"))
    duration_s = page.evaluate("document.querySelector('video').duration")
    assert (span["x"] - scrubber["x"]) / scrubber["width"] * duration_s == pytest.approx(2, abs=0.1)

    with av.open(night_report.parent / page.get_attribute("video", "src")) as container:
        images = [frame.to_ndarray(format="rgb24").astype(int) for frame in container.decode()]
    columns = [np.nonzero(np.abs(image - BOX_COLOR).sum(axis=2) < 90)[1] for image in images]
    assert len(columns[25]) == 0
    for index in (65, 115):  # the cyclist's x in the excerpt, which is 1.5 times the source
        assert columns[index].min() < 1.5 * (96 + 0.06 * 28.5 * (index + 8 - 105)) < columns[index].max()


@pytest.mark.parametrize("size", [(360, 740), (640, 360)], ids=["phone", "zoomed"])
def test_small_screens_need_no_sideways_scrolling(size, page, night_report):
    page.set_viewport_size({"width": size[0], "height": size[1]})
    page.goto(night_report.as_uri())
    page.click(".event")
    for selector in ("html", "#player", "#events .name"):
        assert page.eval_on_selector_all(
            selector, "nodes => nodes.every((node) => node.scrollWidth <= node.clientWidth)"
        )
    positions = []
    for _ in range(3):
        positions.append(page.locator("#next").bounding_box())
        page.keyboard.press("ArrowRight")
    assert positions == positions[:1] * 3


def test_every_overlapping_event_is_reachable_from_the_timeline(page, model, scene, tmp_path):
    def create_events(event):
        return [replace(event, start_frame=index, start_s=index / 25, peak_s=1.0 + index) for index in range(6)]

    page.goto(write_events_page(model, scene, tmp_path, create_events).as_uri())
    expect(page.locator(".event .placeholder").first).to_contain_text("the video was moved, deleted or changed")
    timeline = page.locator(".timeline svg")
    for index in range(6):
        peak_position = {"x": (1 + index) / 8 * timeline.bounding_box()["width"], "y": 10}
        for target, position in ((page.locator("svg rect.anomaly").nth(index), None), (timeline, peak_position)):
            target.click(position=position)
            expect(page.locator("#player-details")).to_contain_text(f"Frames{index} to")
            page.click("#close")


def test_five_thousand_events_are_all_listed_and_printed(page, model, scene, tmp_path):
    def create_events(event):
        times_s = np.linspace(0, 7.9, 5000).tolist()
        return [
            replace(event, start_frame=rank, start_s=time_s, end_s=time_s, peak_s=time_s, peak_score=9000.0 - rank)
            for rank, time_s in enumerate(times_s)
        ]

    page.goto(write_events_page(model, scene, tmp_path, create_events).as_uri())
    timeline = page.locator(".timeline svg")
    timeline.click(position={"x": 0.9 * timeline.bounding_box()["width"], "y": 10})
    assert int(page.inner_text("#position").split()[0]) == pytest.approx(4557, abs=20)
    page.click("#close")
    expect(page.locator(".event:focus")).to_be_in_viewport()
    expect(page.locator(".pager").first).to_contain_text("4501 to 4800 of 5000")
    page.emulate_media(media="print")
    expect(page.locator(".event")).to_have_count(5000)
    assert page.eval_on_selector("#timelines", "node => getComputedStyle(node).overflowY") == "visible"


def test_unmonitored_video_is_not_called_free_of_anomalies(page, model, normal_frames, tmp_path):
    vad.score(
        model, write_video(tmp_path / "other.mp4", [frame[::-1] for frame in normal_frames[:50]]), tmp_path / "out"
    )
    page.goto(vad.write_report(tmp_path / "out").as_uri())
    expect(page.locator("#summary div").first).to_have_text("AnomaliesUnknown")
    expect(page.locator("#warnings")).to_contain_text("None of this video was monitored")


def test_miss_is_shown_like_a_detection(page, model, scene, tmp_path):
    vad.score(model, [scene / "test/quiet.mp4", scene / "test/cart.mp4"], tmp_path / "out")
    (tmp_path / "labels.csv").write_text("clip,start_frame,end_frame,kind\nquiet,50,99,theft\n")
    page.goto(vad.write_report(tmp_path / "out", tmp_path / "labels.csv").as_uri())
    expect(page.locator("#events .badge")).to_have_text("Not in the labels")
    page.click("#misses .event")
    expect(page.locator("#player-details")).to_contain_text("Frames50 to 99")
    page.wait_for_function("document.querySelector('video').currentTime > 0.3")
