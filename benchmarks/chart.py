"""The speed benchmark's chart."""

from pathlib import Path

import matplotlib
from contenders import PEERS
from matplotlib.figure import Figure

_TITLES = {
    "tweets": "Tweets, DistilBERT",
    "articles": "Articles, DistilBERT",
    "news": "Articles, news starter",
}


def draw(report: dict[str, dict], path: Path) -> None:
    panels = {name: {k: v for k, v in rows.items() if "per_second" in v} for name, rows in report.items()}
    if not panels:
        return
    heights = [len(rows) + 1 for rows in panels.values()]
    figure = Figure(figsize=(8, 0.32 * sum(heights) + 0.4 * len(panels)), layout="constrained")
    grid = figure.subplots(len(panels), height_ratios=heights, squeeze=False)[:, 0]
    for axes, (name, rows) in zip(grid, panels.items(), strict=True):
        colours = ["#9ca3af" if each in PEERS else "#2563eb" for each in rows]
        bars = axes.barh(list(rows), [row["per_second"] for row in rows.values()], color=colours)
        texts = [f"{row['per_second']:,.0f}  ({row['times_best_peer']:.2f}\u00d7)" for row in rows.values()]
        axes.bar_label(bars, texts, padding=4)
        axes.set_title(f"{_TITLES[name]}: items a second (times the best peer)", loc="left", fontsize=11)
        axes.invert_yaxis()
        axes.margins(x=0.22)
        axes.xaxis.set_visible(False)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})
