"""The confusion matrix of one run."""

import csv
from pathlib import Path

import numpy as np

from domainclip.drawing import LONGEST_TICK, drawing, panels, pdf_and_png, shortened, width_of
from domainclip.errors import require
from domainclip.files import as_written

MOST_CLASSES, MOST_WITH_NUMBERS = 200, 46


def draw(run: Path, folder: Path) -> str:
    path = run / "predictions.csv"
    require(path.is_file(), f"{run} is neither a grid nor a finished run: it has no predictions.csv.")
    with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        pairs = [(row.get("label"), row.get("prediction")) for row in csv.DictReader(file)]
    require(pairs and all(map(all, pairs)), f"{path} must have a label and a prediction in every row.")
    names = list(dict.fromkeys(str(name) for column in zip(*pairs, strict=True) for name in column))
    require(len(names) <= MOST_CLASSES, f"{run} has {len(names)} classes, but a matrix shows at most {MOST_CLASSES}.")
    counts = np.zeros((len(names), len(names)))
    np.add.at(counts, tuple(np.array([[names.index(str(name)) for name in pair] for pair in pairs]).T), 1)
    shares = 100 * counts / counts.sum(axis=1, keepdims=True).clip(min=1)

    labels = [shortened(" ".join(as_written(name).split()), LONGEST_TICK) for name in names]
    margin = max(2.2, 1 + 0.06 * max(map(width_of, labels)))
    side = margin + 0.19 * min(len(names), 80)
    with drawing(*pdf_and_png(folder / "confusion")) as figure:
        axes = panels(figure, 1, 1, (side + 0.6, side))[0, 0]
        figure.colorbar(axes.imshow(shares, cmap="Blues", vmin=0, vmax=100), shrink=0.6, label="Share of the class (%)")
        size = min(7, 600 / len(names))
        axes.set_xticks(range(len(names)), labels, rotation=45, ha="right", rotation_mode="anchor", fontsize=size)
        axes.set_yticks(range(len(names)), labels, fontsize=size)
        axes.set(xlabel="Predicted", ylabel="True", title=f"Accuracy {100 * counts.trace() / len(pairs):.1f}%")
        axes.spines[:].set_visible(True)
        for true, predicted in np.argwhere(shares >= 0.5) if len(names) <= MOST_WITH_NUMBERS else ():
            share = shares[true, predicted]
            axes.text(predicted, true, f"{share:.0f}", ha="center", va="center", size=5.5, c="w" if share > 55 else "k")
    return f"{folder / 'confusion'}.{{pdf,png}}"
