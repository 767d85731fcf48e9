"""Presents results as a Markdown table and as a chart."""

import statistics
from pathlib import Path

from results import Row, Time, Workload

COLUMNS = {"Workload": 18, "Size": 42, "Kiln": 18, "The peer's best": 42, "Speed-up": 8, "Notes": 5}


def number(value: float) -> str:
    """Gives at least three significant digits."""
    return f"{value:.{2 if value < 10 else 1 if value < 100 else 0}f}"


def duration(seconds: float) -> str:
    for unit, scale in ("s", 1), ("ms", 1e-3), ("us", 1e-6):
        if seconds >= scale:
            return f"{number(seconds / scale)} {unit}"
    return f"{number(seconds * 1e9)} ns"


def label(workload: Workload) -> str:
    sizes = (f"2^{n.bit_length() - 1}" if n >= 2**20 and n.bit_count() == 1 else n for n in workload.sizes)
    return workload.label.format(*sizes)


def cell(time: Time) -> str:
    memory = f", {time.peak_bytes / 2**20:,.0f} MiB" if time.peak_bytes >= 2**20 and not time.part else ""
    return duration(time.seconds) + memory + (f" ({time.mode})" if time.mode else "")


def rate(row: Row, copy: Row | None) -> str:
    size = row.workload.sizes[0]
    per_second = size / row.kiln.seconds
    if row.workload.work == "flops":
        flops = 2 * size**2 * per_second
        return f"{number(flops / 1e9)} GFLOP/s" if flops < 1e12 else f"{number(flops / 1e12)} TFLOP/s"
    if row.workload.work == "bytes":
        # Each float is read once and written once.
        text = f"{number(8 * per_second / 1e9)} GB/s"
        if copy is None or row.workload.name == "copy":
            return text
        # The faster side's copy is the reference, so that a slow copy in Kiln cannot flatter its other ops.
        fastest = min(time.seconds for time in (copy.kiln, *copy.peers))
        return f"{text}, {per_second * fastest / copy.workload.sizes[0]:.0%} of copy"
    return f"{number(per_second)} images/s" if row.workload.work == "images" else ""


def line(*cells: str) -> str:
    return "".join(f"| {text:<{width}} " for text, width in zip(cells, COLUMNS.values(), strict=True)) + "|"


def head() -> str:
    return f"{line(*COLUMNS)}\n{line(*('-' * width for width in COLUMNS.values()))}"


def table_row(row: Row, copy: Row | None) -> str:
    notes = [rate(row, copy), row.kiln.note]
    if row.kiln.plain_seconds:
        notes.append(f"{duration(row.kiln.plain_seconds)} without capture")
    if row.workload.is_model:
        notes.append("first step {} cold, {} warm".format(*map(duration, row.first_steps)))
        notes.append(f"losses differ by {row.loss_difference():.0e}" if row.peers else "")
    notes += map(cell, row.peers[1:])
    best = (cell(row.peers[0]), f"{row.speed_up:.2f}") if row.peers else ("", "")
    size = row.kiln.part or label(row.workload)
    return line(row.workload.name, size, cell(row.kiln), *best, "; ".join(filter(None, notes)))


def summaries(rows: list[Row]) -> list[str]:
    """Sums up each group of models, and each workload that has parts."""
    series: dict[str, list[float]] = {}
    for row in rows:
        if row.peers and (row.workload.is_model or row.kiln.part):
            name = row.workload.group if row.workload.is_model else row.workload.name
            series.setdefault(name, []).append(row.speed_up)
    return [
        f"\n{name}: geometric mean {statistics.geometric_mean(speed_ups):.2f}, least {min(speed_ups):.2f}"
        for name, speed_ups in series.items()
    ]


def save_chart(rows: list[Row], title: str, file: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7.5, 1.1 + 0.35 * len(rows)), layout="constrained")
    axes = figure.subplots()
    speed_ups = [row.speed_up for row in rows]
    colours = ["#c8552d" if speed_up >= 1 else "#888888" for speed_up in speed_ups]
    bars = axes.barh([label(row.workload) for row in rows], speed_ups, 0.6, color=colours)
    axes.bar_label(bars, fmt="%.2fx", padding=3)
    axes.axvline(1, color="black", linewidth=1)
    axes.invert_yaxis()
    axes.set(title=title, xlabel="Kiln's speed, where PyTorch's is 1", xlim=(0, 1.15 * max(1, *speed_ups)))
    axes.spines[["top", "right"]].set_visible(False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "kiln"}):
        figure.savefig(file, metadata={"Date": None})
