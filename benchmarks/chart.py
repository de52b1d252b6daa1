"""Draws docs/performance.svg from the table of gradients in docs/performance.md."""

import re
from pathlib import Path

import matplotlib.pyplot as plt

PAGE = Path(__file__).parents[1] / "docs" / "performance.md"
ROW = re.compile(r"^\| (\w+) \| (\w+) \| [\d.]+ \| [\d.]+ \| ([\d.]+) \|$", re.MULTILINE)


def main() -> None:
    table = PAGE.read_text(encoding="utf-8").partition("\n## Gradients")[2].partition("\n## ")[0]
    rows = sorted(ROW.findall(table), key=lambda row: float(row[2]))
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "pullback"})
    figure, axes = plt.subplots(figsize=(7, 1 + 0.22 * len(rows)), layout="constrained")
    for label, is_awkward in (("main suite", False), ("awkward sizes", True)):
        bars = {
            k: float(row[2]) for k, row in enumerate(rows) if (row[1] == "awkward") == is_awkward
        }
        axes.barh([*bars], [ratio - 1 for ratio in bars.values()], left=1, label=label)
    axes.axvline(1, color="black", linewidth=1)
    axes.set_yticks(range(len(rows)), [row[0] for row in rows])
    axes.set(xscale="log", xlabel="JAX's time over Pullback's; right of 1 is faster")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.margins(y=0.01)
    axes.legend(loc="lower right")
    figure.savefig(PAGE.with_suffix(".svg"), metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
