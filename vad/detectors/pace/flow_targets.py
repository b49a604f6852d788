"""The network's regression targets: optical flow, relative to each location's RMS speed."""

import cv2
import numpy as np

from vad.detectors.pace.declaration import CELL_PX
from vad.video.processing.image_ops import compute_optical_flow

WARP_RADIUS_STEPS = 2
# The fraction of a location's mean squared speed that is added to its velocity covariance in every direction.
ISOTROPIC_FRACTION = 0.15


def compute_cell_motion(sequence: np.ndarray, frame_stride: int) -> np.ndarray:
    """uint8 [T, H, W] -> [T / frame_stride, h, w, 3]: x and y velocity in pixels per timestep, and a motion mask."""
    width, height = sequence.shape[2] // CELL_PX, sequence.shape[1] // CELL_PX
    weighted_flows = []
    for center in range(0, len(sequence), frame_stride):
        start = min(max(center - frame_stride // 2, 0), len(sequence) - 1 - frame_stride)
        previous_frame, next_frame = sequence[start], sequence[start + frame_stride]
        change = cv2.absdiff(previous_frame, next_frame).astype(np.float32)
        noise = max(3.0, 3 * float(np.median(change[::8, ::8])))
        weight = np.clip((change - noise) / 8, 0, 1)
        flow_x, flow_y = cv2.split(compute_optical_flow(previous_frame, next_frame))
        weighted_flow = cv2.merge([flow_x * weight, flow_y * weight, weight])
        weighted_flows.append(cv2.resize(weighted_flow, (width, height), interpolation=cv2.INTER_AREA))

    # Averaging along each cell's trajectory removes the swing of arms and legs.
    grid = np.dstack(np.meshgrid(np.arange(width), np.arange(height))).astype(np.float32)
    motion = np.stack(weighted_flows)
    for index, weighted_flow in enumerate(weighted_flows):
        blurred = cv2.GaussianBlur(weighted_flow, (0, 0), 1)
        cells_per_step = blurred[..., :2] / (blurred[..., 2:] + 1e-3) / CELL_PX
        warped_flows = [
            cv2.remap(weighted_flows[neighbor], grid + (neighbor - index) * cells_per_step, None, cv2.INTER_LINEAR)
            for neighbor in range(max(0, index - WARP_RADIUS_STEPS), min(len(motion), index + WARP_RADIUS_STEPS + 1))
        ]
        flow_sum = cv2.GaussianBlur(np.sum(warped_flows, axis=0), (0, 0), 0.7)
        motion[index, ..., :2] = flow_sum[..., :2] / (flow_sum[..., 2:] + 1e-2)
    motion[..., 2] = np.clip(3 * motion[..., 2], 0, 1)
    return motion


def normalize_motion(motion: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """[N, h, w, 3] -> targets [N, h, w, 4] (speed, x, y, motion mask), and the RMS speed [h, w] that is their unit.

    Speed is a Mahalanobis length, so motion across a path that leads toward the camera counts as fast.
    """
    x, y, motion_mask = np.moveaxis(motion, -1, 0)
    moments = np.dstack([(motion_mask * value).mean(axis=0) for value in (x * x, y * y, x * y, 1)])
    # Where there are few samples, a wider neighborhood and then the whole scene act as priors.
    moments = (
        cv2.GaussianBlur(moments, (0, 0), 1.5)
        + 0.03 * cv2.GaussianBlur(moments, (0, 0), 6)
        + 1e-4 * moments.mean(axis=(0, 1))
    )
    xx, yy, xy = np.moveaxis(moments[..., :3] / (moments[..., 3:] + 1e-12), -1, 0)
    mean_squared_speed = xx + yy + 1e-4
    xx = xx + ISOTROPIC_FRACTION * mean_squared_speed
    yy = yy + ISOTROPIC_FRACTION * mean_squared_speed
    squared_length = np.maximum((yy * x * x + xx * y * y - 2 * xy * x * y) / (xx * yy - xy * xy), 0)
    mean_squared_length = float((squared_length * motion_mask).sum() / (motion_mask.sum() + 1e-12))
    speed = np.sqrt(squared_length / max(mean_squared_length, 1e-6))
    rms_speed = np.sqrt(mean_squared_speed)
    return np.stack([speed, x / rms_speed, y / rms_speed, motion_mask], axis=-1), rms_speed
