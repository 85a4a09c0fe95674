"""Reading and fetching ModelNet40 in its usual HDF5 form (Wu et al., 3D ShapeNets; for academic research only)."""

from __future__ import annotations

import shutil
import ssl
import tempfile
import urllib.request
import zipfile
from collections.abc import Sequence
from http.client import HTTPException
from pathlib import Path
from typing import NamedTuple

import numpy as np

FOLDER = "modelnet40_ply_hdf5_2048"
URLS = (
    f"https://shapenet.cs.stanford.edu/media/{FOLDER}.zip",
    f"https://huggingface.co/datasets/Msun/modelnet40/resolve/main/{FOLDER}.zip",
)
CLASSES = 40


class Shapes(NamedTuple):
    points: np.ndarray  # [shapes, points, 3], within the unit sphere, y up
    labels: np.ndarray

    def take(self, rows: np.ndarray | slice) -> Shapes:
        return Shapes(self.points[rows], self.labels[rows])


def locate(root: Path) -> Path | None:
    """`root` or the data set's folder inside it, whichever holds the files."""
    return next((folder for folder in (root, root / FOLDER) if any(folder.glob("ply_data_*.h5"))), None)


def _unpack(url: str, root: Path) -> None:
    with tempfile.TemporaryDirectory(dir=root) as scratch:
        # Jittor turns certificate checks off for the whole process, so this asks for them.
        response = urllib.request.urlopen(url, timeout=60, context=ssl.create_default_context())
        with response, open(Path(scratch, "data.zip"), "w+b") as archive:
            shutil.copyfileobj(response, archive)
            zipfile.ZipFile(archive).extractall(scratch)
        Path(scratch, FOLDER).rename(root / FOLDER)


def download(root: Path, urls: Sequence[str]) -> None:
    """Unpacks the first archive that can be fetched into `root`. The folder appears only once it is whole."""
    root.mkdir(parents=True, exist_ok=True)
    for url in urls:
        print(f"Downloading {url}", flush=True)
        try:
            return _unpack(url, root)
        except (OSError, ValueError, HTTPException, zipfile.BadZipFile) as error:
            print(f"That failed: {error}")
    raise SystemExit(f"Can't fetch ModelNet40. Give --download the URL of a copy of {FOLDER}.zip.")


def read(folder: Path, split: str) -> Shapes:
    try:
        import h5py
    except ImportError as error:
        raise SystemExit("Reading ModelNet40 needs h5py: run `pip install h5py`.") from error
    listing = folder / f"{split}_files.txt"
    if listing.exists():
        paths = [folder / Path(line).name for line in listing.read_text(encoding="utf-8-sig").split()]
    else:
        paths = sorted(folder.glob(f"ply_data_{split}*.h5"))
    if not paths:
        raise SystemExit(f"{folder} has no ply_data_{split}*.h5 files.")
    parts = []
    for path in paths:
        try:
            with h5py.File(path) as file:
                part = Shapes(file["data"][:].astype(np.float32), file["label"][:].astype(np.int32).ravel())
        except (OSError, KeyError) as error:
            raise SystemExit(f"Can't read {path}: {error}") from error
        if (
            part.points.ndim != 3
            or part.points.shape[::2] != (len(part.labels), 3)
            or not np.isfinite(part.points).all()
        ):
            raise SystemExit(f"{path} must hold finite `data` [N, points, 3] and `label` [N], got {part.points.shape}.")
        if not np.isin(part.labels, range(CLASSES)).all():
            raise SystemExit(f"{path} has labels outside 0 to {CLASSES - 1}.")
        parts.append(part)
    return Shapes(*(np.concatenate(arrays) for arrays in zip(*parts)))
