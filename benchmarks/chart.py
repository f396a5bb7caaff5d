"""Draws docs/performance.png from the last whole runs of two comparisons with peers."""

import json

from matplotlib.figure import Figure

from benchmarks.common import OUT
from tests.support.service import ROOT

_MET, _MISSED = "#2a6fb0", "#c9622b"


def main():
    runs = [json.loads((OUT / f"{name}.json").read_text()) for name in ("serving", "same_work")]
    # The row about p99 has an upper limit, not a peer.
    rows = [row for run in runs for row in run["rows"] if row.get("must") and row["must"] < row["goal"]][::-1]
    figure = Figure(figsize=(9, 0.33 * len(rows) + 1), layout="constrained")
    axes, places = figure.subplots(), range(len(rows))
    colours = [_MET if row["ratio"] >= row["must"] else _MISSED for row in rows]
    axes.barh(places, [row["ratio"] - 1 for row in rows], left=1, height=0.6, color=colours)
    axes.scatter([row["must"] for row in rows], places, marker="|", s=220, color="black", label="required")
    for place, row in enumerate(rows):
        axes.text(max(row["ratio"], row["must"], 1) * 1.06, place, f"{row['ratio']:.3g}", va="center")
    axes.set_yticks(places, [f"{row['work']}: {row['contender']}" for row in rows])
    axes.set(xscale="log", xlim=(0.7, 150), xlabel="times faster than the peer")
    axes.set_xticks([1, 2, 5, 10, 20, 50, 100], ["1", "2", "5", "10", "20", "50", "100"])
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(ROOT / "docs" / "performance.png", dpi=100)


if __name__ == "__main__":
    main()
