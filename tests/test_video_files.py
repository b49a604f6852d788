"""The same scene gives the same events, however it was saved; and damage is reported."""

import av
import cv2
import numpy as np
import pytest

import vad
from tests.support import (
    assert_one_error,
    assert_single_cyclist_event,
    invoke_vad,
    read_csv,
    read_times_s,
    write_video,
)
from vad.video.files import transport_stream

X265 = {"x265-params": "log-level=none:crf=16", "preset": "veryfast"}
VP9 = {"crf": "12", "b": "0", "deadline": "realtime", "cpu-used": "6"}
VIDEOS = {
    "a.mp4": {},
    "a.MKV": {},
    "a.mov": {"audio": True},
    "sound.mkv": {"audio": True},
    "a.avi": {},
    "a.ts": {},
    "a.h264": {},
    "hevc.mp4": {"codec": "libx265", "options": X265},
    "a.webm": {"codec": "libvpx-vp9", "options": VP9},
    "mjpeg.avi": {"codec": "mjpeg", "pixel_format": "yuvj420p", "options": {"qmax": "3"}},
    "a.mxf": {"codec": "mpeg2video", "options": {"qmax": "2"}},
    "a.vob": {"codec": "mpeg2video", "options": {"qmax": "2"}},
    "a.f4v": {},
    "bare.mjpeg": {"codec": "mjpeg", "pixel_format": "yuvj420p", "options": {"qmax": "3"}},
    "saved_stream.mjpg": {"codec": "mjpeg", "pixel_format": "yuvj420p", "options": {"qmax": "3"}, "format": "mpjpeg"},
    "ycgco.mp4": {"options": {"crf": "16", "x264-params": "colormatrix=YCgCo"}},
    "wrap.ts": {"times_s": 2**33 / 90_000 - 4 + np.arange(200) / 25},
    "10bit.mkv": {"pixel_format": "yuv420p10le"},
    "late.mkv": {"times_s": 4000 + np.arange(200) / 25},
    'it\'s "$HOME" 100%d 12:30:00 カメラ.mp4': {},
}


@pytest.mark.parametrize("name", VIDEOS)
def test_containers_and_codecs(name, detect_events, cyclist_frames, tmp_path):
    assert_single_cyclist_event(detect_events(write_video(tmp_path / name, cyclist_frames, **VIDEOS[name])))
    rows = read_csv(tmp_path / "out/scores.csv")
    assert [(int(row["frame"]), float(row["time_s"])) for row in rows] == [
        (n, pytest.approx(n / 25)) for n in range(200)
    ]


@pytest.mark.parametrize("size", [(768, 512), (193, 129)])
def test_other_sizes(size, detect_events, cyclist_frames):
    frames = [cv2.resize(frame, size, interpolation=cv2.INTER_CUBIC) for frame in cyclist_frames]
    assert_single_cyclist_event(detect_events(frames, pixel_format="yuv444p"), scale=size[0] / 192)


@pytest.mark.parametrize("turns", [1, 2, 3])
def test_rotation_tag(turns, detect_events, cyclist_frames):
    assert_single_cyclist_event(
        detect_events([np.rot90(frame, -turns) for frame in cyclist_frames], rotation=90 * turns)
    )


@pytest.mark.parametrize(
    "frame_indices", [range(0, 200, 2), range(0, 200, 3), [n for n in range(200) if n % 7 not in (2, 3, 5)]]
)
def test_lower_and_variable_rates(frame_indices, detect_events, cyclist_frames):
    assert_single_cyclist_event(
        detect_events([cyclist_frames[n] for n in frame_indices], times_s=[n / 25 for n in frame_indices])
    )


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".avi", ".ts"])
def test_truncated_video_is_scored_up_to_its_end(suffix, model_path, normal_frames, tmp_path):
    path = write_video(
        tmp_path / f"cut{suffix}",
        normal_frames,
        container_options={"movflags": "+faststart"} if suffix == ".mp4" else None,
    )
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3 // 188 * 188 + 77])
    for _ in range(2):  # a rerun skips the work, and must still report it
        assert_one_error(invoke_vad("score", model_path, path, "-o", tmp_path / "out"), 1, path.name, "incomplete")
    assert 60 < len(read_csv(tmp_path / "out/scores.csv")) < 160


def test_playlist_cannot_open_other_files(model, normal_frames, tmp_path):
    write_video(tmp_path / "private.ts", normal_frames[:30])
    (tmp_path / "list.mp4").write_text("ffconcat version 1.0\nfile private.ts\n")
    with pytest.raises(vad.UsageError, match="not a video"):
        vad.score(model, tmp_path / "list.mp4", tmp_path / "out")


def remux_video(source_path, path, edit_packet):
    with av.open(source_path) as source, av.open(path, "w", options={"avoid_negative_ts": "disabled"}) as target:
        stream = target.add_stream_from_template(source.streams.video[0])
        for index, packet in enumerate(packet for packet in source.demux() if packet.size):
            edit_packet(index, packet)
            packet.stream = stream
            target.mux(packet)
    return path


@pytest.mark.parametrize(("suffix", "stray_index"), [(".mp4", 30), (".mkv", 0), (".ts", 100), (".mp4", 199)])
def test_stray_timestamp_moves_no_frame(suffix, stray_index, detect_events, cyclist_frames, tmp_path):
    def delay_packet(index, packet):
        packet.pts += round(3600 / packet.time_base) * (index == stray_index)

    source_path = write_video(tmp_path / "source.mp4", cyclist_frames, options={"crf": "16", "bf": "0"})
    assert_single_cyclist_event(detect_events(remux_video(source_path, tmp_path / f"a{suffix}", delay_packet)))
    assert read_times_s(tmp_path / "out") == pytest.approx(np.arange(200) / 25, abs=2e-3)


def test_bursts_raise_no_alarm(detect_events, normal_frames):
    times_s = [index // 5 / 5 + index % 5 / 1000 for index in range(200)]
    assert detect_events(normal_frames, times_s=times_s) == []


def test_fps_overrides_a_wrong_rate(model, cyclist_frames, tmp_path):
    results = vad.score(model, write_video(tmp_path / "a.mp4", cyclist_frames, fps=60), tmp_path / "out", fps=25)
    assert_single_cyclist_event(results.events["a"])


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"container_options": {"mpegts_start_pid": "512"}},
        {"container_options": {"mpegts_start_pid": "512", "mpegts_pmt_start_pid": "4200", "mpegts_service_id": "7"}},
        {"container_options": {"mpegts_start_pid": "512"}, "codec": "libx265", "options": X265},
    ],
    ids=["same PID", "other PID", "other program", "other codec"],
)
def test_joined_transport_streams(options, detect_events, cyclist_frames, tmp_path, monkeypatch):
    monkeypatch.setattr(transport_stream, "CHUNK_BYTES", 1001)
    parts = (
        write_video(tmp_path / "1.ts", cyclist_frames[:100]),
        write_video(tmp_path / "2.ts", cyclist_frames[100:], **options),
    )
    (tmp_path / "joined.ts").write_bytes(b"".join(path.read_bytes() for path in parts))
    assert_single_cyclist_event(detect_events(tmp_path / "joined.ts"))
    assert read_times_s(tmp_path / "out") == pytest.approx(np.arange(200) / 25, abs=2e-3)


def test_time_before_the_first_keyframe_is_a_gap(model, normal_frames, tmp_path):
    content = write_video(tmp_path / "a.ts", normal_frames, options={"g": "100", "bf": "0"}).read_bytes()
    with av.open(tmp_path / "a.ts") as container:
        offset = list(container.demux())[25].pos
    (tmp_path / "cut.ts").write_bytes(content[offset:])
    (gap,) = vad.score(model, tmp_path / "cut.ts", tmp_path / "out").events["cut"]
    assert (gap.kind, gap.start_s, gap.end_s) == ("gap", 0, pytest.approx(3))


@pytest.mark.parametrize(("stride", "fps"), [(4, 25), (1, 1)])
def test_main_track_is_scored_and_the_preview_is_named(stride, fps, detect_events, cyclist_frames, tmp_path, caplog):
    preview_frames = [frame[::stride, ::stride] for frame in cyclist_frames[:: 25 // fps]]
    preview_path = write_video(tmp_path / "preview.mp4", preview_frames, fps)
    main_path = write_video(tmp_path / "main.mp4", cyclist_frames)
    with av.open(preview_path) as preview, av.open(main_path) as main, av.open(tmp_path / "a.mkv", "w") as target:
        streams = [target.add_stream_from_template(source.streams.video[0]) for source in (preview, main)]
        for source, stream in zip((preview, main), streams, strict=True):
            for packet in (packet for packet in source.demux() if packet.size):
                packet.stream = stream
                target.mux(packet)
    assert_single_cyclist_event(detect_events(tmp_path / "a.mkv"))
    assert "not track 0" in caplog.text


def test_half_written_live_matroska_is_reported(model_path, normal_frames, tmp_path):
    path = write_video(tmp_path / "a.mkv", normal_frames, options={"g": "25"}, container_options={"live": "1"})
    assert invoke_vad("score", model_path, path, "-o", tmp_path / "whole").exit_code == 0
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    assert_one_error(invoke_vad("score", model_path, path, "-o", tmp_path / "half"), 1, "truncated")


def test_fit_on_a_truncated_video_exits_with_1(normal_frames, tmp_path):
    path = write_video(tmp_path / "a.mp4", normal_frames * 2, container_options={"movflags": "+faststart"})
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    result = invoke_vad("fit", path, "-o", tmp_path / "a.vad", "--detector", "differencing")
    assert_one_error(result, 1, "a.mp4", "truncated")


def test_overlay_has_square_pixels(model, normal_frames, tmp_path):
    frames = [cv2.resize(frame, (96, 128), interpolation=cv2.INTER_AREA) for frame in normal_frames[:30]]
    path = write_video(tmp_path / "a.h264", frames, options={"x264-params": "sar=2/1"})
    vad.score(model, path, tmp_path / "out", overlay=True)
    with av.open(next(tmp_path.glob("out/overlay/*.mp4"))) as overlay:
        assert overlay.streams.video[0].cctx.width / overlay.streams.video[0].cctx.height == pytest.approx(1.5, rel=0.1)
