#!/usr/bin/env python3
"""Draws the charts of docs/performance.md from the figures that the other scripts write with --json."""

import argparse
import json
from pathlib import Path

import matplotlib.pyplot as plt
from primitives import WAKES, Workload

plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "axes.spines.top": False, "axes.spines.right": False})


def draw_wakes(figures, axes):
    workloads = [Workload(figures[key]) for key in WAKES]
    for name in ["Watermark", "ConditionVariable", *sorted(workloads[0].peers)]:
        slowdowns = [workload.figure(name) / workload.figure("Watermark") for workload in workloads]
        style = {"marker": "|", "s": 250, "linewidths": 3, "zorder": 3} if name[0].isupper() else {"alpha": 0.7}
        axes.scatter(slowdowns, WAKES.values(), label=name, **style)
    axes.set(xscale="log", xlabel="time, against Watermark's (less is better)")
    axes.invert_yaxis()


def draw_replay(figures, axes):
    for way, by_slots in figures["wakeup"].items():
        axes.plot(list(map(int, by_slots)), by_slots.values(), marker="o", label=way)
    axes.set(yscale="log", xlabel="sender slots", ylabel="ns to replay a record and wake nobody")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds primitives.json and replay.json, and gets the charts")
    folder = parser.parse_args().folder
    for source, chart, draw in (("primitives", "wakes", draw_wakes), ("replay", "replay", draw_replay)):
        if not (folder / f"{source}.json").exists():
            continue
        figure, axes = plt.subplots(figsize=(9, 3.8), layout="constrained")
        draw(json.loads((folder / f"{source}.json").read_text()), axes)
        axes.grid(alpha=0.25)
        axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
        figure.savefig(folder / f"{chart}.svg", metadata={"Date": None, "Creator": None})
        print(f"Drew {folder / chart}.svg")


if __name__ == "__main__":
    main()
