"""The peer: anomalib's PaDiM with resnet18 and its default 256x256 input.

Runs in an environment of its own: python padim.py JOB.json OUT.npz, where the job lists image files.
"""

import json
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
import torch
from anomalib.models.image.padim.torch_model import PadimModel

BATCH_SIZE = 16
MEAN, STD = torch.tensor([0.485, 0.456, 0.406]), torch.tensor([0.229, 0.224, 0.225])


def read_batches(files: list[str]) -> Iterator[torch.Tensor]:
    last_image = np.zeros((256, 256, 3), np.uint8)
    for start in range(0, len(files), BATCH_SIZE):
        images = []
        for file in files[start : start + BATCH_SIZE]:
            image = cv2.imread(file)
            images.append(last_image := last_image if image is None else cv2.resize(image, (256, 256)))  # type: ignore[assignment]
        yield ((torch.from_numpy(np.stack(images)).flip(-1) / 255 - MEAN) / STD).permute(0, 3, 1, 2)


@torch.no_grad()
def run_job(job_file: str, output: str) -> None:
    job = json.loads(Path(job_file).read_text())
    torch.manual_seed(0)
    model = PadimModel("resnet18").train()
    start_time = time.perf_counter()
    for batch in read_batches(job["normal"]):
        model(batch)
    model.fit()
    fit_end_time = time.perf_counter()
    maps = torch.cat([model.eval()(batch).anomaly_map[:, 0, ::2, ::2] for batch in read_batches(job["test"])])
    np.savez(output, maps=maps.numpy(), fit_s=fit_end_time - start_time, score_s=time.perf_counter() - fit_end_time)


if __name__ == "__main__":
    run_job(*sys.argv[1:])
