"""From a cloud to a network's input, and from such samples to a batch."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from jsparse.data.cloud import PointCloud
from jsparse.data.features import CHANNELS as CHANNELS  # scripts import these two from here
from jsparse.data.features import count_channels as count_channels
from jsparse.data.features import point_features, with_heights
from jsparse.data.labels import vote
from jsparse.runtime.arguments import voxel_sizes
from jsparse.tensor import SparseTensor
from jsparse.utils.collate import sparse_collate_fn

PER_POINT = ("inverse", "point_label")


def scan_sample(
    cloud: PointCloud, voxel_size: Any, features: Sequence[str] = ("ones", "xyz"), center: bool = True
) -> dict[str, Any]:
    """Voxelizes a cloud on the host. `center` first moves its median to the origin, in float64.

    - "input": a `SparseTensor` of each voxel's mean `features`: "ones", "xyz", "intensity", "colors" (0 to 1),
      "normals" and "height" above the local ground, in the order given. Values that aren't finite count as 0.
    - "inverse": int32 `[N]`, each point's row in it. So `predicted[sample["inverse"]]` labels every point.
    - If the cloud has labels, "label": a `SparseTensor` on the same sites of each voxel's commonest label, or -1 if
      all of them are negative; and "point_label": int32 `[N]`. Withheld points count as unlabelled in both.

    >>> sample = scan_sample(PointCloud([[0, 0, 0], [5, 0, 0], [0.1, 0, 0]], labels=[7, 2, 7]), 1.0, center=False)
    >>> sample["inverse"].tolist(), sample["label"].stored()[0].tolist()
    ([0, 1, 0], [[7], [2]])
    """
    if not isinstance(cloud, PointCloud):
        raise TypeError(f"scan_sample takes a PointCloud, got {type(cloud).__name__}: use PointCloud(xyz)")
    if not np.isfinite(cloud.xyz).all():
        raise ValueError("positions must be finite: use cloud.take(np.isfinite(cloud.xyz).all(1))")
    cloud, sizes = cloud.centered() if center else cloud, voxel_sizes(voxel_size)
    values = point_features(cloud, features)
    x = SparseTensor(values, cloud.xyz, voxel_size=sizes, quantize=True, coalesce_mode="average")
    inverse = np.asarray(x._inverse, np.int32)  # `inverse_mapping` would make a Var of it
    if "height" in features and len(cloud):
        means, sites = x.stored()
        x = x.replace(with_heights(means, sites[:, 1:3], features))
        x._inverse = inverse
    sample: dict[str, Any] = {"input": x, "inverse": inverse}
    if cloud.labels is not None:
        labels = cloud.labels if cloud.withheld is None else np.where(cloud.withheld, np.int32(-1), cloud.labels)
        sample.update(label=x.replace(vote(labels, inverse, len(x.coords))), point_label=labels)
    return sample


def collate_scans(samples: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """`sparse_collate_fn` for `samples` of `scan_sample`.

    The per-point arrays `[N_i]` are joined end to end, with "inverse" counting the batch's rows.

    >>> sample = scan_sample(PointCloud([[0, 0, 0], [5, 0, 0], [0.1, 0, 0]]), 1.0, center=False)
    >>> collate_scans([sample, sample])["inverse"].tolist()
    [0, 1, 0, 2, 3, 2]
    """
    batch = sparse_collate_fn([{key: sample[key] for key in sample if key not in PER_POINT} for sample in samples])
    if "inverse" in samples[0]:
        starts = np.cumsum([0, *(len(sample["input"].coords) for sample in samples)]).tolist()
        batch["inverse"] = np.concatenate([s["inverse"] + start for s, start in zip(samples, starts)], dtype=np.int32)
    if "point_label" in samples[0]:
        batch["point_label"] = np.concatenate([sample["point_label"] for sample in samples])
    return batch
