"""A figure that explains a prediction: the likeliest classes, and a heat map of the patches that match one of them."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from domainclip.drawing import COLOURS, PAGE, drawing, overlay, panels, shortened, wrapped
from domainclip.errors import require
from domainclip.inference.model import Model, Prediction

GRID, PATCH, TOP = 8, 3, 5  # a patch is 3 x 3 cells of an 8 x 8 grid


def explain(model: Model, path: Path, out: Path, label: str | None = None) -> Prediction:
    require(label in (None, *model.labels), f"--label is {label!r}, but the classes are: {', '.join(model.labels)}.")
    image, model = model.picture_of(path), model.for_pictures()
    (prediction,) = model.predict(image, top=TOP)
    label = label or prediction.ranking[0][0]
    heat = matches(model, image, label)
    image.thumbnail((1024, 1024))
    with drawing(out) as figure:
        whole, patches, ranking = panels(figure, 1, 3, (PAGE, 2.3), width_ratios=(1, 1, 0.8))[0]
        whole.imshow(image)
        whole.set(title=wrapped(path.name, 36), xticks=[], yticks=[], frame_on=False)
        figure.colorbar(overlay(patches, image, heat, vmin=0, vmax=1), shrink=0.75)
        patches.set_title(wrapped(f"Patches taken for {shortened(label, 36)}", 36))
        labels, probabilities = zip(*prediction.ranking, strict=True)
        bars = ranking.barh(range(len(labels)), probabilities, color=COLOURS[0])
        ranking.bar_label(bars, fmt="{:.1%}", padding=2, fontsize=7)
        ranking.set_yticks(range(len(labels)), [wrapped(shortened(name, 30), 18) for name in labels])
        ranking.set(xlim=(0, 1.4), xticks=[], ylim=(TOP - 0.4, -0.6), title="Probability", frame_on=False)
    return prediction


def matches(model: Model, image: Image.Image, label: str) -> NDArray[np.float64]:
    """[GRID, GRID]: the label's mean probability among the patches that cover a cell, each classified on its own.

    Only the model's predictions are used, so this works for every method.
    """
    corners = list(np.ndindex(GRID - PATCH + 1, GRID - PATCH + 1))
    width, height = image.width / GRID, image.height / GRID
    boxes = ((left * width, top * height, (left + PATCH) * width, (top + PATCH) * height) for top, left in corners)
    patches = (image.resize(model.trainer.clip.image.size[::-1], Image.Resampling.BICUBIC, box) for box in boxes)
    totals, counts = np.zeros((GRID, GRID)), np.zeros((GRID, GRID))
    for (top, left), prediction in zip(corners, model.stream(patches, top=len(model.labels)), strict=True):
        totals[top : top + PATCH, left : left + PATCH] += dict(prediction.ranking)[label]
        counts[top : top + PATCH, left : left + PATCH] += 1
    return totals / counts
