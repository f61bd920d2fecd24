"""Where things go on the concept map. It needs no fitting, so it is quick and the same every time."""

import numpy as np

SIZE = np.array([1000.0, 700.0])
_FILLED, _GAP, _STEPS, _SETTLING = 0.66, 3.0, 400, 150
_SMALLEST = 0.15  # of the mean concept's area
HUB = 0.46  # the share of a disc's radius that its picture takes


def place_discs(directions: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Centres and radii: a disc for each concept, with the area of its size, beside those that are like it."""
    areas = np.maximum(sizes, _SMALLEST * max(1, sizes.mean()))
    radii = np.sqrt(areas / areas.sum() * _FILLED * SIZE.prod() / np.pi)
    unit = directions / np.linalg.norm(directions, axis=1, keepdims=True)
    centres = _principal_plane(unit)
    centres = centres / (np.abs(centres).max(0) + 1e-9) * SIZE / 2 + np.random.default_rng(0).normal(size=centres.shape)
    alike = np.argsort(-unit @ unit.T, axis=1)[:, :4]
    reach = (SIZE / 2 - radii[:, None] - 3 * _GAP).clip(0)
    for step in range(_STEPS):
        if step < _STEPS - _SETTLING:
            centres += 0.02 * (centres[alike].mean(1) - centres) - 0.002 * centres
        centres = (centres + _pushes(centres, radii)).clip(-reach, reach)
    # Whatever still overlaps, or leaves the frame, is mended by shrinking them all alike.
    room = np.linalg.norm(centres[:, None] - centres, axis=2) / (radii[:, None] + radii) + np.eye(len(radii))
    return centres + SIZE / 2, radii * min(1, room.min(), (SIZE.min() / 2 - _GAP) / radii.max())


def place_dots(vectors: np.ndarray) -> np.ndarray:
    """One concept's pictures in a unit ring: the surest innermost, and those with like vectors on the same side."""
    plane = _principal_plane(np.log(np.maximum(vectors, 1e-30)))
    angle = 2 * np.pi * _ranks(np.arctan2(plane[:, 1], plane[:, 0]))
    inner, outer = HUB + 0.06, 0.95
    radius = np.sqrt(inner**2 + (outer**2 - inner**2) * _ranks(-vectors.max(1)))
    return radius[:, None] * np.column_stack([np.cos(angle), np.sin(angle)])


def _pushes(centres: np.ndarray, radii: np.ndarray) -> np.ndarray:
    apart = centres[:, None] - centres
    distance = np.linalg.norm(apart, axis=2) + 1e-9
    overlap = (radii[:, None] + radii + _GAP - distance).clip(0)
    np.fill_diagonal(overlap, 0)
    return (apart * (overlap / distance)[..., None]).sum(1) / 2


def _principal_plane(rows: np.ndarray) -> np.ndarray:
    left, spread, _ = np.linalg.svd(rows - rows.mean(0), full_matrices=False)
    return np.pad(left * spread, ((0, 0), (0, 2)))[:, :2].astype(float)


def _ranks(values: np.ndarray) -> np.ndarray:
    return (values.argsort(kind="stable").argsort() + 0.5) / len(values)
