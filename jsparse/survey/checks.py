"""All that can be refused before the work begins."""

from __future__ import annotations

import errno
import os
import re
import shutil
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from jsparse.data.chunks import STREAMED, LasScan, Scan
from jsparse.data.extras import require
from jsparse.data.files import WRITERS, find_scans
from jsparse.data.formats import arrays
from jsparse.survey.outputs import is_streamed

_FALLBACK_SUFFIX = ".ply"  # in a folder, for a format that can only be read
_MOST_NEW_CLASS = 255  # a new LAS file has point format 6 or 7
_MODEL_TYPE_KEY, _PROJECTED, _GEOGRAPHIC = 1024, 1, 2  # of GeoTIFF
_LONGITUDE, _LATITUDE = 360, 90
_STEEPEST = 100  # a scan this many times as tall as it is wide has x and y in degrees, and z in metres or feet
_LIBRARIES = {".ply": "plyfile", ".las": "laspy", ".laz": "lazrs"}


def is_one_scan(path: Path) -> bool:
    return not path.is_dir() or arrays.is_scan_folder(path)


def pair_files(source: Path, target: Path) -> dict[Path, Path]:
    """Each scan of the input, and the file to write for it."""
    if not source.exists():
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(source))
    if source.is_dir() and source.resolve() in (target.resolve(), *target.resolve().parents):
        raise ValueError(f"the output {target} is within the input {source}, which is never changed: name another")
    if is_one_scan(source):
        if target.is_dir():
            raise IsADirectoryError(f"{target} is a folder: give the name of a file")
        if target.suffix.lower() not in WRITERS:
            raise ValueError(f"the output's extension must be one of {' '.join(WRITERS)}, got {target.suffix!r}")
        return {source: target}
    if target.exists() and not target.is_dir():
        raise NotADirectoryError(f"the input is a folder, so the output must be one too, and {target} is a file")
    pairs: dict[Path, Path] = {}
    for path in find_scans(source):
        twin = target / path.relative_to(source)
        twin = twin if twin.suffix.lower() in WRITERS else twin.with_suffix(_FALLBACK_SUFFIX)
        if twin in pairs:
            raise ValueError(f"{pairs[twin]} and {path} would both be written as {twin}: rename or move one")
        pairs[twin] = path
    return {path: twin for twin, path in pairs.items()}


def check_targets(inputs: Sequence[Path], targets: Sequence[Path]) -> None:
    """Files are compared by identity, so that links and other spellings don't matter."""
    read = {(status.st_dev, status.st_ino): path for path in inputs for status in [path.stat()]}
    for target in targets:
        if library := _LIBRARIES.get(target.suffix.lower()):
            require(library, f"Writing {target.suffix}")
        if target.is_dir():
            raise IsADirectoryError(f"{target} is a folder: give the name of a file")
        folder = next(filter(Path.exists, target.resolve().parents))
        if not (folder.is_dir() and os.access(folder, os.W_OK)):
            raise PermissionError(f"can't write {target}: {folder} is no folder that you may write in")
        if target.exists() and (same := read.get((target.stat().st_dev, target.stat().st_ino))):
            raise ValueError(f"the output {target} is the input {same}, which is never changed: name another file")


def check_picture(path: Path, points: int) -> None:
    if path.suffix.lower() != ".png":
        raise ValueError(f"the picture is a PNG, so its name must end in .png, got {path}")
    if not points:
        raise ValueError("there are no points to draw")
    require("matplotlib", "Drawing the picture")


def check_classes(scan: Scan, target: Path, classes: Sequence[int], keep: Sequence[int]) -> None:
    if target.suffix.lower() not in STREAMED:
        return
    number, most, written = 6, _MOST_NEW_CLASS, [*classes, *keep]
    if isinstance(scan, LasScan):
        layout = scan.stream.parts.view().point_format
        number, most, written = layout.id, layout.dimension_by_name("classification").max, list(classes)
    if unfit := [label for label in written if not 0 <= label <= most]:
        newer = "convert the input to LAS 1.4 with point format 6 or above, or " * (0 <= min(unfit) <= max(unfit) < 256)
        raise ValueError(
            f"{target} would have point format {number}, which holds classes from 0 to {most}, and not {unfit[:10]}: "
            f"{newer}write PLY or NPZ"
        )


def _is_geographic(scan: Scan) -> bool | None:
    """What the file's coordinate system says, if it has one."""
    if not isinstance(scan, LasScan):
        return None
    parts = scan.stream.parts
    text = parts.wkt()
    if re.search(r"\bPROJ(CS|CRS|ECTEDCRS)\s*[\[(]", text):
        return False
    if re.search(r"\bGEOG(CS|CRS|RAPHICCRS)\s*[\[(]|\bCS\s*[\[(]\s*ellipsoidal", text):
        return True
    return {_PROJECTED: False, _GEOGRAPHIC: True}.get(parts.geotiff_keys().get(_MODEL_TYPE_KEY, 0))


def check_units(scan: Scan) -> None:
    """Positions outside the range of degrees settle it, since a reprojected file may keep its old records."""
    xyz = scan.some_positions()
    if not len(xyz) or (np.abs(xyz[:, :2]).max(0) > (_LONGITUDE, _LATITUDE)).any():
        return
    geographic, (*across, height) = _is_geographic(scan), np.ptp(xyz, 0)
    if geographic:
        reason = "its coordinate system is geographic"
    elif geographic is None and 0 < _STEEPEST * max(across) < height:
        reason = f"x and y span {max(across):.2g}, while z spans {height:.3g}"
    else:
        return
    raise ValueError(
        f"{scan.path} has positions in degrees: {reason}. Reproject it, as to UTM, or if they are lengths after all, "
        "pass --projected"
    )


def least_bytes(scan: Scan, target: Path) -> int:
    """Of an output. How well points compress is known only from an input that is compressed too."""
    if not (isinstance(scan, LasScan) and is_streamed(scan, target)):
        return 0
    if target.suffix.lower() == ".las":
        return scan.count * scan.stream.parts.points.itemsize
    return scan.path.stat().st_size * scan.stream.compressed


def check_disk(folder: Path, needed: int) -> None:
    if needed > (free := shutil.disk_usage(folder).free):
        reason = (
            f"the output and the scratch files need at least {needed / 1e6:,.0f} MB, and {free / 1e6:,.0f} are free"
        )
        raise OSError(errno.ENOSPC, f"{os.strerror(errno.ENOSPC)}: {reason}", str(folder.parent))
