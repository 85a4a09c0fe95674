"""Random changes to a cloud, for training."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from jsparse.data.cloud import PointCloud


@dataclass(frozen=True)
class Augment:
    """Called with a cloud and a NumPy `Generator`, gives a changed cloud. Each step is off by default.

    In order: leaves out a share of the points of up to `drop`; mirrors each axis in `flip`, such as "xy", half the
    time; scales by a factor within `1 ± scale`, and each axis by one within `1 ± stretch`; turns about the `up` axis
    through the origin by up to `±rotate` degrees; moves by up to `±shift` on each axis; and adds normal noise of
    deviation `jitter` to each point. Normals and faces follow.

    >>> x, y, z = Augment(rotate=180)(PointCloud([[3.0, 4.0, 1.0]]), np.random.default_rng(0)).xyz[0]
    >>> round(np.hypot(x, y), 9), z
    (5.0, 1.0)
    """

    rotate: float = 0.0
    scale: float = 0.0
    stretch: float = 0.0
    flip: str = ""
    shift: float = 0.0
    jitter: float = 0.0
    drop: float = 0.0
    up: str = "z"

    def __post_init__(self) -> None:
        for names, limit in (("scale stretch drop", 1), ("rotate shift jitter", math.inf)):
            for name in names.split():
                value = getattr(self, name)
                if np.ndim(value) or not 0 <= value < limit:
                    raise ValueError(f"{name} must be one number, at least 0 and below {limit}, got {value!r}")
        if self.up not in tuple("xyz"):
            raise ValueError(f"up must be 'x', 'y' or 'z', got {self.up!r}")
        if not isinstance(self.flip, str) or set(self.flip) - set("xyz"):
            raise ValueError(f"flip must name axes, as in 'xy', got {self.flip!r}")

    def __call__(self, cloud: PointCloud, rng: np.random.Generator) -> PointCloud:
        if self.drop:
            kept = math.ceil(len(cloud) * (1 - rng.uniform(0, self.drop)))
            cloud = cloud.take(np.sort(rng.permutation(len(cloud))[:kept]))
        factors = np.array([-1.0 if axis in self.flip and rng.random() < 0.5 else 1.0 for axis in "xyz"])
        factors *= rng.uniform(1 - self.scale, 1 + self.scale) * rng.uniform(1 - self.stretch, 1 + self.stretch, 3)
        angle, turn = math.radians(rng.uniform(-self.rotate, self.rotate)), np.eye(3)
        plane = [axis for axis in range(3) if "xyz"[axis] != self.up]
        turn[np.ix_(plane, plane)] = [[math.cos(angle), math.sin(angle)], [-math.sin(angle), math.cos(angle)]]

        # einsum keeps clear of BLAS, whose threads would compete in every loader worker.
        xyz = np.einsum("ni,ij->nj", cloud.xyz * factors, turn) + rng.uniform(-self.shift, self.shift, 3)
        if self.jitter:
            xyz += rng.normal(0, self.jitter, xyz.shape)
        normals, faces = cloud.normals, cloud.faces
        if normals is not None:
            normals = np.einsum("ni,ij->nj", normals / factors, turn)
            normals /= np.maximum(np.linalg.norm(normals, axis=1, keepdims=True), 1e-30)
        if faces is not None and factors.prod() < 0:
            faces = faces[:, ::-1]
        return cloud.replace(xyz=xyz, normals=normals, faces=faces)
