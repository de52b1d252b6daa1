"""Draws docs/performance.svg from what gradients.py and npbench_gradients.py printed."""

import argparse
import fileinput
import re
import statistics
from collections import defaultdict
from pathlib import Path

import matplotlib.pyplot as plt

CHART = Path(__file__).parents[1] / "docs" / "performance.svg"
ROW = re.compile(r"\| (\w+) (?:\| (\w+) )?\| [\d.]+ \| [\d.]+ \| ([\d.]+) \|")
SUITES = {"awkward": "awkward sizes", None: "NPBench"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", help="files; the default is stdin")
    suites: dict[str, dict[str, float]] = defaultdict(dict)
    with fileinput.input(parser.parse_args().tables, encoding="utf-8") as lines:
        for row in filter(None, map(ROW.match, lines)):
            suites[SUITES.get(row[2], "main suite")][row[1]] = float(row[3])
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "pullback"})
    figure, axes = plt.subplots(figsize=(7, 0.8 + 0.6 * len(suites)), layout="constrained")
    for height, ratios in enumerate(suites.values()):
        axes.plot([*ratios.values()], [height] * len(ratios), "o", alpha=0.5)
        axes.plot(statistics.geometric_mean(ratios.values()), height, "k|", markersize=20)
        worst = min(ratios, key=ratios.__getitem__)
        axes.text(ratios[worst], height - 0.2, worst, ha="center", size=8)
    axes.axvline(1, color="gray", linewidth=1)
    axes.set_yticks(range(len(suites)), [*suites])
    axes.set(xscale="log", xlabel="JAX's time over Pullback's; the bar is the geometric mean")
    axes.set_ylim(len(suites) - 0.5, -0.6)
    axes.margins(x=0.1)
    axes.xaxis.set_major_formatter("{x:g}")
    figure.savefig(CHART, metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
