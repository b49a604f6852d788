"""The synthetic demo scene: a walkway in perspective, whose far lane moves left and whose near lane moves right."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np

from vad.core.files import replace_atomically
from vad.video.files.writer import VideoWriter

type Color = tuple[int, int, int]

WIDTH = 192
HEIGHT = 128
FPS = 25
SUPERSAMPLING = 3  # gives sub-pixel motion
WALKING_SPEED = 0.024  # body heights per frame
FAR_LANE_ROWS = (52, 60)  # of the feet
NEAR_LANE_ROWS = (84, 94)
LAWN_ROW = 122
NORMAL_CLIP_COUNT = 4
NORMAL_FRAME_COUNT = 300
TEST_FRAME_COUNT = 200
ANOMALY_FRAMES = range(60, 150)
ANOMALIES = ("cyclist", "lawn", "wrong_way", "cart", "scatter")
DARK_COLOR = (38, 40, 52)


@dataclass(frozen=True)
class Sprite:
    row: float
    speed: float  # signed, in body heights per frame
    color: Color
    gait_phase: float
    reference_frame: int  # the frame at which it is at `x`
    x: float = WIDTH / 2
    shape: str = "pedestrian"
    anomaly_frames: range | None = None  # an anomaly is drawn only in these

    @property
    def height(self) -> float:
        return 9 + 0.22 * self.row


def _draw_background(rng: np.random.Generator) -> np.ndarray:
    def fill_box(top: int, bottom: int, color: Color, left: int = 0, right: int = WIDTH) -> None:
        image[top * SUPERSAMPLING : bottom * SUPERSAMPLING, left * SUPERSAMPLING : right * SUPERSAMPLING] = color

    image = np.zeros((HEIGHT * SUPERSAMPLING, WIDTH * SUPERSAMPLING, 3), np.float32)
    fill_box(0, 36, (168, 150, 132))
    for left in range(4, WIDTH, 17):
        fill_box(5, 14, (70, 90, 112), left, left + 9)
        fill_box(19, 28, (70, 90, 112), left, left + int(rng.integers(7, 12)))
    fill_box(36, 44, (74, 110, 66))
    fill_box(44, 98, (186, 184, 178))
    fill_box(98, HEIGHT, (112, 156, 92))
    for near_x in range(-160, WIDTH + 160, 32):
        far_x = WIDTH / 2 + (near_x - WIDTH / 2) * 0.6
        far_point = int(far_x * SUPERSAMPLING), 44 * SUPERSAMPLING
        cv2.line(image, far_point, (near_x * SUPERSAMPLING, 98 * SUPERSAMPLING), (160, 158, 152), 2)
    fill_box(68, 69, (225, 220, 200))
    for grain_px in (2, 6):
        texture = rng.normal(0, 3, (HEIGHT // grain_px, WIDTH // grain_px)).astype(np.float32)
        image += cv2.resize(texture, image.shape[1::-1], interpolation=cv2.INTER_CUBIC)[..., None]
    return np.clip(image, 0, 255).astype(np.uint8)


def _draw_sprite(canvas: np.ndarray, sprite: Sprite, frame_index: int, override_color: Color | None = None) -> None:
    size = sprite.height * SUPERSAMPLING
    center_x = (sprite.x + sprite.speed * sprite.height * (frame_index - sprite.reference_frame)) * SUPERSAMPLING

    def get_pixel(x: float, y: float) -> tuple[int, int]:
        """`x` and `y` are in body heights from the feet, with y upward."""
        return round(center_x + x * size), round(sprite.row * SUPERSAMPLING - y * size)

    def draw_line(start: tuple[float, float], end: tuple[float, float], thickness: float, color: Color) -> None:
        cv2.line(canvas, get_pixel(*start), get_pixel(*end), override_color or color, max(1, round(thickness * size)))

    if not -size < center_x < canvas.shape[1] + size:
        return
    if sprite.shape != "pedestrian":
        radius = 0.2 if sprite.shape == "cyclist" else 0.1
        for axle_x in (-0.36, 0.36):
            cv2.circle(canvas, get_pixel(axle_x, radius), round(radius * size), override_color or DARK_COLOR, 4)
    if sprite.shape == "cart":
        cv2.rectangle(canvas, get_pixel(-0.55, 0.8), get_pixel(0.55, 0.15), override_color or sprite.color, -1)
        draw_line((-0.3, 0.6), (0.3, 0.6), 0.12, (225, 225, 215))
        return
    swing = (
        0.2 * np.sin(sprite.gait_phase + 8 * abs(sprite.speed) * frame_index) if sprite.shape == "pedestrian" else 0.08
    )
    for side in (-1, 1):
        draw_line((0, 0.48), (side * swing, 0.04), 0.1, DARK_COLOR)
        draw_line((0, 0.76), (-0.8 * side * swing, 0.46), 0.07, sprite.color)
    draw_line((0, 0.72), (0, 0.52), 0.22, sprite.color)
    draw_line((0, 0.92), (0, 0.92), 0.16, (120, 84, 66))


def _create_pedestrian(rng: np.random.Generator, is_near: bool, reference_frame: int) -> Sprite:
    red, green, blue = rng.integers(20, 130, 3).tolist()
    speed = WALKING_SPEED * rng.uniform(0.85, 1.15) * (1 if is_near else -1)
    row = rng.uniform(*(NEAR_LANE_ROWS if is_near else FAR_LANE_ROWS))
    return Sprite(row, speed, (red, green, blue), rng.uniform(0, 7), reference_frame)


def _create_anomaly(kind: str, rng: np.random.Generator) -> list[Sprite]:
    sprite = _create_pedestrian(rng, True, (ANOMALY_FRAMES.start + ANOMALY_FRAMES.stop) // 2)
    sprites = {
        "cyclist": [replace(sprite, shape="cyclist", speed=2.5 * WALKING_SPEED)],
        "lawn": [replace(sprite, row=LAWN_ROW)],
        "wrong_way": [replace(sprite, speed=-sprite.speed)],
        "cart": [replace(sprite, shape="cart")],
    }.get(kind, [])
    if kind == "scatter":
        crowd = [_create_pedestrian(rng, index % 2 == 0, ANOMALY_FRAMES.start) for index in range(6)]
        sprites = [
            replace(sprite, x=sprite.x + rng.uniform(-25, 25), speed=sprite.speed * rng.choice([-2.3, 2.3]))
            for sprite in crowd
        ]
    return [replace(sprite, anomaly_frames=ANOMALY_FRAMES) for sprite in sprites]


def render_clip(
    seed: int, clip_index: int, frame_count: int, anomaly: str = ""
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield RGB images and anomaly masks. `seed` selects the background, and `clip_index` the pedestrians."""
    background = _draw_background(np.random.default_rng(seed))
    rng = np.random.default_rng([seed, clip_index])
    sprites = [
        _create_pedestrian(rng, is_near, arrival_frame + int(rng.integers(80)))
        for arrival_frame in range(-220, frame_count + 220, 110)
        for is_near in (False, True)
    ]
    sprites = sorted(sprites + _create_anomaly(anomaly, rng), key=lambda sprite: sprite.row)
    for frame_index in range(frame_count):
        canvas = background.copy()
        mask_canvas = np.zeros(background.shape[:2], np.uint8)
        for sprite in sprites:
            if sprite.anomaly_frames is None or frame_index in sprite.anomaly_frames:
                _draw_sprite(canvas, sprite, frame_index)
                if sprite.anomaly_frames:
                    _draw_sprite(mask_canvas, sprite, frame_index, override_color=(255, 255, 255))
        image, coverage = (
            cv2.resize(layer, (WIDTH, HEIGHT), interpolation=cv2.INTER_AREA) for layer in (canvas, mask_canvas)
        )
        noise = 1.5 * rng.standard_normal((HEIGHT, WIDTH, 1), np.float32)
        yield np.clip(image + noise + 0.5, 0, 255).astype(np.uint8), coverage > 64


def write_clip(path: Path, seed: int, clip_index: int, frame_count: int, anomaly: str = "") -> np.ndarray:
    """Write one video, and return its masks."""
    path.parent.mkdir(parents=True, exist_ok=True)
    masks = []
    with VideoWriter(path, (WIDTH, HEIGHT), FPS, crf=16) as writer:
        for frame_index, (image, mask) in enumerate(render_clip(seed, clip_index, frame_count, anomaly)):
            writer.write(image, frame_index / FPS)
            masks.append(mask)
    return np.stack(masks)


def write_scene(output_directory: Path, seed: int) -> None:
    with replace_atomically(output_directory) as directory, ThreadPoolExecutor(2) as executor:
        (directory / "masks").mkdir(parents=True)
        normal_futures = [
            executor.submit(write_clip, directory / f"normal/walk_{index + 1}.mp4", seed, index, NORMAL_FRAME_COUNT)
            for index in range(NORMAL_CLIP_COUNT)
        ]
        test_futures = {
            kind: executor.submit(write_clip, directory / f"test/{kind}.mp4", seed, index, TEST_FRAME_COUNT, kind)
            for index, kind in enumerate((*ANOMALIES, "quiet"), NORMAL_CLIP_COUNT)
        }
        for future in normal_futures:
            future.result()
        lines = ["clip,start_frame,end_frame,kind\n"]
        for kind, future in test_futures.items():
            np.save(directory / f"masks/{kind}.npy", future.result())
            if len(indices := np.flatnonzero(future.result().any(axis=(1, 2)))):
                lines.append(f"{kind},{indices[0]},{indices[-1]},{kind}\n")
        (directory / "labels.csv").write_text("".join(lines))
