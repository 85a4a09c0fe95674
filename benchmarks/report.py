"""Turns results into text and a chart."""

from __future__ import annotations

import statistics
from pathlib import Path
from typing import Any

Row = dict[str, Any]

_BASELINES = {
    "recorded_ms": "best recorded peer",
    "unique_ms": "np.unique",
    "scipy_ms": "SciPy",
    "one_thread_ms": "one thread",
}


def median(rounds: list[Any]) -> Any:
    """One result from those of several rounds: the median of each measured number."""
    first = rounds[0]
    if isinstance(first, dict):
        return {key: median([result[key] for result in rounds if key in result]) for key in first}
    return statistics.median(rounds) if isinstance(first, float) else first


def rivals(row: Row) -> dict[str, float]:
    """The other times of a case, in ms, by who set them."""
    times = {name: result["ms"] for name, result in row.get("peers", {}).items()}
    return {**times, **{name: row[key] for key, name in _BASELINES.items() if key in row}}


def line(row: Row) -> str:
    text = f"{row['case']:<48}{row['ms']:>10.3f} ms"
    if "share" in row:
        text += f"  {100 * row['share']:3.0f}% of ceiling"
    for name, result in {"": row, **row.get("peers", {})}.items():
        sizes = [
            f"{key} {result[f'{key}_bytes'] / 2**30:.2f} GiB" for key in ("peak", "pool") if f"{key}_bytes" in result
        ]
        text += f"  {name} {', '.join(sizes)}" if sizes else ""
    return text + "".join(f"  | {name} {ms:.3f} ({ms / row['ms']:.2f}x)" for name, ms in rivals(row).items())


def column_means(rows: list[Row]) -> list[str]:
    """The geometric mean and the minimum of the speed-ups in each column of the layer table."""
    columns: dict[str, list[float]] = {}
    for row in (row for row in rows if row["kind"] == "layer"):
        for name, ms in rivals(row).items():
            columns.setdefault(f"{row['dtype']} {row['mode']} against {name}", []).append(ms / row["ms"])
    return [
        f"{name}: mean {statistics.geometric_mean(gains):.2f}x, least {min(gains):.2f}x"
        for name, gains in columns.items()
    ]


def chart(rows: list[Row], title: str, path: Path) -> None:
    """One bar per case that has a rival: how many times faster JSparse is than the fastest of them."""
    from matplotlib.figure import Figure

    rows = [row for row in rows if rivals(row)][::-1]
    gains = [min(rivals(row).values()) / row["ms"] for row in rows]
    figure = Figure(figsize=(9, 1.2 + 0.24 * len(rows)), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(
        [row["case"] for row in rows], gains, color=["#2a7ab0" if gain >= 1 else "#c8553d" for gain in gains]
    )
    axes.bar_label(bars, [f" {gain:.1f}x, {row['ms']:.3g} ms" for gain, row in zip(gains, rows)], fontsize=8)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(title=title, xlabel="speed relative to the fastest peer", xlim=(0, 1.25 * max(gains, default=1)))
    axes.margins(y=0.01)
    axes.tick_params(labelsize=8)
    figure.savefig(path, dpi=110)
