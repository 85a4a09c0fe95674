"""Reading ModelNet40 (Wu et al., 3D ShapeNets; for academic research only), as HDF5 or as the original meshes."""

from __future__ import annotations

import math
import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jsparse.data.extras import require
from jsparse.data.files import read_points
from jsparse.data.formats.damage import check_room, library_errors
from jsparse.data.formats.text import lines_of
from jsparse.data.mesh import sample_surface
from jsparse.runtime.arguments import count

HDF5_FOLDER, MESH_FOLDER = "modelnet40_ply_hdf5_2048", "ModelNet40"
# fmt: off
CLASSES = (
    "airplane", "bathtub", "bed", "bench", "bookshelf", "bottle", "bowl", "car", "chair", "cone", "cup", "curtain",
    "desk", "door", "dresser", "flower_pot", "glass_box", "guitar", "keyboard", "lamp", "laptop", "mantel", "monitor",
    "night_stand", "person", "piano", "plant", "radio", "range_hood", "sink", "sofa", "stairs", "stool", "table",
    "tent", "toilet", "tv_stand", "vase", "wardrobe", "xbox",
)
# fmt: on


class Shapes(NamedTuple):
    """`points` float32 `[S, P, 3]`, within the unit sphere and with y up, and their `labels` int32 `[S]`.

    >>> Shapes(np.zeros((3, 1024, 3), np.float32), np.int32([0, 8, 8])).take(slice(1, None)).labels.tolist()
    [8, 8]
    """

    points: np.ndarray
    labels: np.ndarray

    def take(self, rows: np.ndarray | slice) -> Shapes:
        return Shapes(self.points[rows], self.labels[rows])


def _meshes(folder: Path, split: str) -> list[Path]:
    return sorted(folder.glob(f"*/{split}/[!.]*.[oO][fF][fF]"))


def locate(root: str | os.PathLike[str]) -> Path | None:
    """`root` or the data set's folder inside it, whichever holds the files.

    It is None if neither does.

    >>> Path("data/modelnet40_ply_hdf5_2048").mkdir(parents=True)
    >>> Path("data/modelnet40_ply_hdf5_2048/ply_data_train0.h5").touch()
    >>> print(locate("data"), locate("elsewhere"))
    data/modelnet40_ply_hdf5_2048 None
    """
    folders = (Path(root), Path(root, HDF5_FOLDER), Path(root, MESH_FOLDER))
    found = (at for at in folders if any(at.glob("ply_data_*.h5")) or _meshes(at, "train") or _meshes(at, "test"))
    return next(found, None)


def _check_stored(dataset: Any) -> None:
    """HDF5 fills whatever a shape claims and the file lacks with zeros."""
    claim = f"{list(dataset.shape)} values"
    if dataset.chunks is None:
        check_room(claim, dataset.size * dataset.dtype.itemsize, dataset.id.get_storage_size())
    else:
        chunks = math.prod(-(-length // chunk) for length, chunk in zip(dataset.shape, dataset.chunks))
        check_room(claim, chunks, dataset.id.get_num_chunks(), "chunks")


def _read_shard(path: Path, points: int | None) -> Shapes:
    h5py = require("h5py", "Reading ModelNet40")
    with library_errors("HDF5 with `data` and `label`"), h5py.File(path, "r") as file:
        _check_stored(file["data"])
        _check_stored(file["label"])
        data, labels = file["data"][:].astype(np.float32), file["label"][:].ravel()
    if data.ndim != 3 or data.shape[::2] != (len(labels), 3) or not np.isfinite(data).all():
        raise ValueError(f"expected finite `data` [N, points, 3] and `label` [N], got {data.shape} and {labels.shape}")
    if not np.isin(labels, range(len(CLASSES))).all():
        raise ValueError(f"it has labels outside 0 to {len(CLASSES) - 1}")
    if points and points > data.shape[1]:
        raise ValueError(f"it has {data.shape[1]} points per shape, so points={points} is too many")
    return Shapes(data[:, :points], labels.astype(np.int32))


def _read_hdf5(folder: Path, split: str, points: int | None) -> Shapes:
    listing = folder / f"{split}_files.txt"
    if listing.exists():
        paths = [folder / Path(text.strip().replace("\\", "/")).name for _, text in lines_of(listing.read_bytes())]
    else:
        paths = sorted(folder.glob(f"ply_data_{split}*.h5"))
    if not paths:
        raise FileNotFoundError(f"{folder} has no ply_data_{split}*.h5 files")
    shards = []
    for path in paths:
        if not path.is_file():
            raise FileNotFoundError(f"{listing} lists {path.name}, which isn't in that folder")
        try:
            shards.append(_read_shard(path, points))
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from error
    if len(sizes := {shard.points.shape[1] for shard in shards}) > 1:
        raise ValueError(f"the files in {folder} have {sorted(sizes)} points per shape: pass points={min(sizes)}")
    return Shapes(*(np.concatenate(arrays) for arrays in zip(*shards)))


def _read_meshes(folder: Path, split: str, points: int) -> Shapes:
    paths = _meshes(folder, split)
    if not paths:
        raise FileNotFoundError(f"{folder} has no CLASS/{split}/*.off files")
    names = [path.parts[-3].lower() for path in paths]
    if unknown := sorted(set(names) - set(CLASSES)):
        raise ValueError(f"{folder} has folders that aren't classes of ModelNet40: {', '.join(unknown)}")
    clouds = np.empty((len(paths), points, 3), np.float32)
    for cloud, path in zip(clouds, paths):
        mesh = read_points(path)
        try:
            xyz = sample_surface(mesh, points, list(os.fsencode(path.stem))).xyz
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from error
        xyz -= xyz.mean(0)
        cloud[:] = xyz[:, [0, 2, 1]] * (1, 1, -1) / (np.linalg.norm(xyz, axis=1).max() or 1)  # from z up to y up
    return Shapes(clouds, np.array([CLASSES.index(name) for name in names], np.int32))


def read(root: str | os.PathLike[str], split: str = "train", points: int | None = None) -> Shapes:
    """Every shape of the "train" or "test" `split`, as `Shapes`. `root` is what `locate` takes.

    HDF5, in `ply_data_*.h5`, gives each shape's first `points`, or all of them. Meshes, in `CLASS/SPLIT/*.off`, are
    sampled by area at `points` or 1,024 places, the same on every run, and brought into the frame of the HDF5 release.

    >>> Path("shapes/chair/test").mkdir(parents=True)
    >>> _ = Path("shapes/chair/test/1.off").write_text("OFF\\n3 1 0\\n0 0 0\\n1 0 0\\n0 1 0\\n3 0 1 2\\n")
    >>> points, labels = read("shapes", "test")
    >>> points.shape, labels.tolist()
    ((1, 1024, 3), [8])
    """
    if split not in ("train", "test"):
        raise ValueError(f"split must be 'train' or 'test', got {split!r}")
    points, folder = None if points is None else count("points", points), locate(root)
    if folder is None:
        raise FileNotFoundError(f"no ModelNet40 in {root}: expected ply_data_*.h5 files, or CLASS/{split}/*.off")
    if any(folder.glob("ply_data_*.h5")):
        return _read_hdf5(folder, split, points)
    return _read_meshes(folder, split, points or 1024)
