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

from jsparse.data import modelnet
from jsparse.data.modelnet import Shapes, locate

__all__ = ["CLASSES", "FOLDER", "URLS", "Shapes", "download", "locate", "read"]

FOLDER = modelnet.HDF5_FOLDER
URLS = (
    f"https://shapenet.cs.stanford.edu/media/{FOLDER}.zip",
    f"https://huggingface.co/datasets/Msun/modelnet40/resolve/main/{FOLDER}.zip",
)
CLASSES = len(modelnet.CLASSES)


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
        return modelnet.read(folder, split)
    except (ImportError, OSError, ValueError) as error:
        raise SystemExit(f"Can't read ModelNet40: {error}.") from error
