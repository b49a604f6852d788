"""Choosing a subset of vectors that leaves none far from a chosen one."""

import numpy as np

PROJECTED_SIZE = 128
BLOCK_SIZE = 512


def select_coreset(features: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Return the sorted indices that greedy k-center chooses among unit vectors [N, D], in a random projection.

    The farthest vectors are taken as a block, and chosen from for as long as none outside it could be farther. That
    gives the choices of the plain algorithm, with one matrix product for each block.
    """
    if len(features) <= count:
        return np.arange(len(features))
    points = features.astype(np.float32)
    if points.shape[1] > PROJECTED_SIZE:
        points = points @ np.linalg.qr(rng.standard_normal((points.shape[1], PROJECTED_SIZE), np.float32)).Q
        points /= np.linalg.norm(points, axis=1, keepdims=True)
    similarities = np.full(len(points), -np.inf, np.float32)  # to the nearest chosen vector
    selected: list[int] = []
    while len(selected) < count:
        block = np.argpartition(similarities, min(BLOCK_SIZE, len(points) - 1))[: BLOCK_SIZE + 1]
        block_points, block_similarities, first_new = points[block], similarities[block], len(selected)
        limit = block_similarities.max()
        while len(selected) < count:
            position = int(block_similarities.argmin())
            if block_similarities[position] >= limit and len(selected) > first_new:
                break
            selected.append(int(block[position]))
            np.maximum(block_similarities, block_points @ block_points[position], out=block_similarities)
            block_similarities[position] = np.inf
        np.maximum(similarities, (points[selected[first_new:]] @ points.T).max(axis=0), out=similarities)
        similarities[selected[first_new:]] = np.inf
    return np.sort(selected)
