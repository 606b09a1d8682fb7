"""Draws the times in results of `run.py`: `python chart.py CHART RESULTS.json...`."""

import json
import math
import sys
from pathlib import Path

COLUMNS = 3


def times_by_workload(rows):
    times = {}
    for row in rows:
        if "error" not in row:
            times.setdefault(row["workload"], {})[row["system"]] = row["ms"]
    return times


def speedups(rows):
    """Returns each workload's best peer, and that peer's time over ours."""
    found = {}
    for name, times in times_by_workload(rows).items():
        peers = [system for system in times if not system.startswith("monograph")]
        if peers and "monograph" in times:
            best = min(peers, key=times.get)
            found[name] = best, times[best] / times["monograph"]
    return found


def draw(rows, path):
    from matplotlib.figure import Figure

    times, ratios = times_by_workload(rows), speedups(rows)
    if not times:
        return
    lines = math.ceil(len(times) / COLUMNS)
    figure = Figure(figsize=(4 * COLUMNS, 0.4 + 1.9 * lines), layout="constrained")
    hardware = next(row["hardware"] for row in rows if "hardware" in row)
    figure.suptitle(f"Milliseconds a call on {hardware} (shorter is better)")
    for number, (name, by_system) in enumerate(times.items(), 1):
        axes = figure.add_subplot(lines, COLUMNS, number)
        systems = sorted(by_system, key=by_system.get, reverse=True)
        colors = ["#0b6e99" if system == "monograph" else "#b5b9bd" for system in systems]
        bars = axes.barh(systems, [by_system[system] for system in systems], color=colors)
        axes.bar_label(bars, fmt="%.4g", padding=3)
        axes.set_title(f"{name}: {ratios[name][1]:.2f}x" if name in ratios else name, loc="left")
        axes.set_xticks([])
        axes.margins(x=0.2)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(path)


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    draw([row for path in sys.argv[2:] for row in json.loads(Path(path).read_text())], sys.argv[1])
