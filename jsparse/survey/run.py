"""`label`: from the checks, through voxels and tiles, to the finished files."""

from __future__ import annotations

import math
import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from tqdm import tqdm

from jsparse.data.atomic import replacing
from jsparse.data.chunks import STREAMED, Scan, open_scan
from jsparse.data.cloud import whole_numbers
from jsparse.data.features import attributes_for
from jsparse.survey import checks, tiles
from jsparse.survey.inference import Inference
from jsparse.survey.labeller import Labeller, Recipe
from jsparse.survey.outputs import Writer
from jsparse.survey.ranks import Ranks
from jsparse.survey.threads import syncing
from jsparse.survey.voxels import Voxels
from jsparse.survey.workspace import Workspace, stamps


class Report(NamedTuple):
    """What `label` did: how many `points`, `voxels` and `tiles` there were.

    Of the tiles, an earlier run had finished `resumed`. `margin` is in the files' units.

    >>> export(spnn.Conv3d(1, 1, 5), "model.safetensors", 0.5, ["ones"], classes=[2])
    >>> jsparse.data.write_points("site.ply", [[1000, 0, 0], [1000.1, 0, 0], [1009, 0, 0]])
    >>> label("model.safetensors", "site.ply", "labelled.ply")
    Report(points=3, voxels=2, tiles=1, resumed=0, margin=1.0)
    """

    points: int
    voxels: int
    tiles: int
    resumed: int
    margin: float


def _check_numbers(memory: float, margin: float | None, tile: float | None) -> None:
    if not tiles.LEAST_MEMORY <= memory < math.inf:
        raise ValueError(f"memory must be at least {tiles.LEAST_MEMORY} GiB, got {memory}")
    if margin is not None and not 0 <= margin < math.inf:
        raise ValueError(f"margin must be a length of zero or more, got {margin}")
    if tile is not None and not 0 < tile < math.inf:
        raise ValueError(f"tile must be a positive length, got {tile}")


def _open(path: Path, target: Path, recipe: Recipe, keep: list[int], columns: Any, projected: bool) -> Scan:
    needs_labels = bool(keep) and path.suffix.lower() not in STREAMED  # in LAS, 0 is a class too
    scan = open_scan(path, attributes_for(recipe.features) + ["labels"] * needs_labels, columns, threads=True)
    if scan.missing == ["labels"]:
        raise ValueError(f"{path} has no classes to keep")
    if scan.missing:
        raise ValueError(f"{path} has no {scan.missing[0]}, and the model's features are {' '.join(recipe.features)}")
    checks.check_classes(scan, target, recipe.classes, keep)
    if not projected:
        checks.check_units(scan)
    return scan


def _plan(
    voxels: Voxels, labeller: Labeller, memory: float, margin: int, longest: float, warn: bool
) -> list[tiles.Tile]:
    if not len(voxels.blocks.keys):
        return []
    planned = tiles.plan(voxels, margin, tiles.voxel_budget(voxels, labeller, memory), longest / voxels.block)
    if warn and len(planned) > 1 and labeller.network.unbounded:
        steps = ", ".join(sorted(labeller.network.unbounded))
        warnings.warn(f"the model has steps that see a whole scan ({steps}), so tiles may leave seams", stacklevel=3)
    if warn and (narrowed := [tile.margin for tile in planned if tile.margin < margin]):
        warnings.warn(
            f"{len(narrowed)} of {len(planned)} tiles are too dense for a margin of {margin} voxels in {memory:g} GiB, "
            f"and get as few as {min(narrowed)}. Some labels may differ from a whole pass: --memory gives them room",
            stacklevel=3,
        )
    return planned


@contextmanager
def _leaving(workspace: Workspace, voxels: Voxels) -> Iterator[None]:
    """Removes the folder, unless the run was stopped by something that may pass, and has results worth resuming."""
    try:
        yield
    except BaseException as error:
        if isinstance(error, ValueError) or not voxels.is_built():
            workspace.remove()
        if isinstance(error, OSError) and error.errno and not error.filename:
            error.filename = str(workspace.folder.parent)
        raise
    workspace.remove()


def label(
    model: str | os.PathLike[str],
    source: str | os.PathLike[str],
    target: str | os.PathLike[str],
    *,
    device: str = "cpu",
    confidence: bool = False,
    keep: Sequence[int] = (),
    picture: str | os.PathLike[str] | None = None,
    memory: float = 2.0,
    margin: float | None = None,
    tile: float | None = None,
    columns: str | Sequence[str] | None = None,
    projected: bool = False,
    progress: bool = False,
    comm: Any = None,
) -> Report:
    """Writes a scan of any size again, with each point's class. From LAS or LAZ to either, nothing else changes.

    The output appears whole or not at all. A run that was stopped resumes from its finished tiles.

    Args:
        model: a file from `export`.
        source: a file that `read_points` reads, or a folder of adjoining ones.
        target: a LAS, LAZ, PLY or NPZ file, or a folder for a folder. It can't be the source.
        device: "cpu" or "cuda".
        confidence: adds a float32 dimension of that name, with the softmax of the class. Kept points get 0.
        keep: points that have one of these classes keep it.
        picture: a PNG to draw the result into, from above.
        memory: the GiB of the host's memory to plan for.
        margin: how far a tile sees beyond itself, in the files' units. By default, as far as the network reaches.
        tile: the longest side of a tile, in the files' units. By default, as long as `memory` allows.
        columns: as in `read_points`.
        projected: says that x and y are lengths, even if they look like degrees.
        progress: shows bars on standard error.
        comm: an mpi4py communicator, whose ranks all make this call and share the tiles.

    >>> export(spnn.Conv3d(1, 1), "model.safetensors", 0.5, ["height"], classes=[2])
    >>> jsparse.data.write_points("site.laz", [[665_000, 5_648_000, 240], [665_900, 5_648_000, 241]])
    >>> label("model.safetensors", "site.laz", "labelled.laz", tile=100).tiles
    2
    >>> jsparse.data.read_points("labelled.laz").labels.tolist()
    [2, 2]
    """
    ranks, kept = Ranks(comm), whole_numbers("keep", list(keep)).tolist()
    leads, drawing = not ranks.rank, [] if picture is None else [Path(picture)]

    def bar(title: str, total: int) -> Any:
        return tqdm(None, title, total, unit=" points", unit_scale=True, miniters=0, disable=not (progress and leads))

    def finish(inference: Inference, shown: Any) -> None:
        writer = Writer(inference, kept, confidence, shown)
        for scan in scans:
            with replacing(drafts[pairs[scan.path]]) as file, syncing(file):
                writer.write(scan, pairs[scan.path], file)
        if stamps(list(pairs)) != before:
            raise ValueError(f"{source} changed while it was being labelled")
        for path in drawing:
            writer.draw(path, labeller.recipe, Path(target).name)
        workspace.publish(drafts)

    with ExitStack() as stack:
        with ranks.together():
            _check_numbers(memory, margin, tile)
            pairs, labeller = checks.pair_files(Path(source), Path(target)), Labeller(Path(model), device)
            workspace, before = Workspace(Path(target)), stamps(list(pairs))
            voxels, drafts = Voxels(workspace.folder, labeller), workspace.drafts(list(pairs.values()))
            if leads:
                checks.check_targets([Path(model), *pairs], [*pairs.values(), *drawing])
                scans = [_open(*pair, labeller.recipe, kept, columns, projected) for pair in pairs.items()]
                total = sum(scan.count for scan in scans)
                for path in drawing:
                    checks.check_picture(path, total)
                stack.enter_context(workspace.held([labeller.identity, before, columns]))
                stack.enter_context(_leaving(workspace, voxels))
                needed = sum(checks.least_bytes(scan, pairs[scan.path]) for scan in scans)
                building, built = (0, 0) if voxels.is_built() else voxels.scratch_bytes()
                checks.check_disk(workspace.folder, max(total * building, total * built + needed))
                if not voxels.is_built():
                    voxels.build(scans, bar)

        with ranks.together():
            if not voxels.is_built():
                raise FileNotFoundError(f"rank {ranks.rank} can't see {workspace.folder}: all must share that folder")
            voxels.open(stack)
            unit, reach = min(labeller.recipe.voxel_size[:2]), labeller.network.reach
            width = reach if margin is None else min(math.ceil(margin / unit), tiles.WIDEST_MARGIN)
            planned = _plan(voxels, labeller, memory, width, (tile or math.inf) / unit, warn=leads)
            inference = Inference(workspace.folder, labeller, voxels, planned)
            unfinished = inference.unfinished()
        unfinished = ranks.gather(unfinished)[0]

        share = unfinished[ranks.rank :: ranks.size]
        with bar("Labelling", int(inference.points[share].sum())) as shown:
            with ranks.together(), inference.running(share, shown):
                if ranks.size == 1:  # the files are written while later tiles run
                    finish(inference, shown)
            with ranks.together():
                if leads and ranks.size > 1:
                    finish(inference, shown)
    counts = int(inference.points.sum()), int(voxels.blocks.counts.sum())
    return Report(*counts, len(planned), len(planned) - len(unfinished), width * unit)
