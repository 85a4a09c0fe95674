"""The features that a network can get from a cloud."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from jsparse.data.cloud import ATTRIBUTES, PointCloud
from jsparse.data.ground import above_ground

CHANNELS = {"ones": 1, "xyz": 3, "intensity": 1, "colors": 3, "normals": 3, "height": 1}


def count_channels(features: Sequence[str]) -> int:
    if isinstance(features, str) or not features or not CHANNELS.keys() >= set(features):
        raise ValueError(f"features must be a list of some of {list(CHANNELS)}, got {features!r}")
    return sum(CHANNELS[name] for name in features)


def attributes_for(features: Sequence[str]) -> list[str]:
    """Those that a file must have, beside positions."""
    return [name for name in ATTRIBUTES if name in features]


def point_features(cloud: PointCloud, features: Sequence[str]) -> np.ndarray:
    """float32 `[N, C]`. "height" is still plain z: `with_heights` finishes it once there are voxels."""
    count_channels(features)
    arrays = {"ones": np.ones(len(cloud), np.float32), "xyz": cloud.xyz, "height": cloud.xyz[:, 2]}
    arrays.update(cloud.attributes())
    if missing := [name for name in features if name not in arrays]:
        present = [name for name in CHANNELS if name in arrays]
        raise ValueError(f"the cloud has no {' or '.join(missing)}: choose features among {present}")
    values = np.column_stack([arrays[name] / 255 if name == "colors" else arrays[name] for name in features])
    return np.nan_to_num(values.astype(np.float32), copy=False, posinf=0, neginf=0)


def with_heights(values: np.ndarray, columns: np.ndarray, features: Sequence[str]) -> np.ndarray:
    """From the means of `point_features` in the voxels at `columns` `[N, 2]`, to a network's input."""
    channels = np.flatnonzero(np.repeat(np.array(features) == "height", [CHANNELS[name] for name in features]))
    if len(channels):
        values = values.copy()
        values[:, channels] = above_ground(columns, values[:, channels[0]])[:, None]
    return values
