"""The figures that open the saved models, to draw their image features or heat maps."""

import math
import warnings
from collections.abc import Sequence
from itertools import groupby, islice
from typing import Any

import torch
from matplotlib.figure import Figure

from domainclip.data.extras import needs_extra
from domainclip.data.splits import Sample
from domainclip.drawing import COLUMN, PAGE, legend_below, overlay, panels, style, wrapped
from domainclip.engine.launch import prepare
from domainclip.engine.learner import Learner
from domainclip.engine.spec import RunSpec
from domainclip.errors import require
from domainclip.experiments.grid import Grid
from domainclip.reports.table import Row

IMAGES_OF_A_CLASS, HEAT_MAPS = 30, 6


@torch.no_grad()
def umap(figure: Figure, grid: Grid, rows: list[Row], root: str) -> None:
    """The image features of the test images, with a panel for each row."""
    with needs_extra("umap", "The UMAP figure"):
        from umap import UMAP

    for axes, row in zip(panels(figure, 1, len(rows), (PAGE, 2.9))[0], rows, strict=True):
        learner, trainer = _open(row, rows, root, "image_features")
        samples = [sample for group in _by_class(learner.split.test) for sample in group[:IMAGES_OF_A_CLASS]]
        features = torch.cat(
            [trainer.image_features(batch.images).cpu() for batch in learner.batches.in_order(samples)]
        )
        with warnings.catch_warnings(action="ignore"):  # UMAP warns that it uses one thread when it has a seed
            points = UMAP(metric="cosine", min_dist=0.3, random_state=0).fit_transform(features.numpy())
        labels = torch.tensor([sample.label for sample in samples]).numpy()
        for label, name in enumerate(trainer.classes):
            axes.scatter(*points[labels == label].T, s=4, linewidths=0, label=name, **style(label))
        axes.set(xticks=[], yticks=[], title=wrapped(row.label, 28), box_aspect=1)
        axes.spines[:].set(visible=True, color="0.7")
    legend_below(figure, 5)
    for handle in figure.legends[0].legend_handles:
        handle.set(sizes=[16])  # type: ignore[union-attr]


@torch.no_grad()
def transport(figure: Figure, grid: Grid, rows: list[Row], root: str) -> None:
    """Heat maps of how close each patch is to the text of its image's class, with a line of images for each row."""
    cells: Any = None
    for line, row in enumerate(rows, start=1):
        learner, trainer = _open(row, rows, root, "patch_closeness")
        firsts = [group[0] for group in _by_class(learner.split.test)]
        spread = firsts[1 :: max(1, len(firsts) // HEAT_MAPS)]
        named = [sample for sample in firsts if trainer.classes[sample.label] in grid.classes]
        samples = list(islice(dict.fromkeys([*named, *spread]), HEAT_MAPS))
        if cells is None:
            cells = panels(figure, len(rows) + 1, len(samples), (PAGE, 0.3 + COLUMN / 3 * (len(rows) + 1)))
        for at, sample in enumerate(samples):
            batch = next(learner.batches.in_order([sample]))
            picture = trainer.clip.image.denormalize(batch.images)[0].permute(1, 2, 0).clamp(0, 1).cpu()
            closeness = trainer.patch_closeness(batch.images, sample.label)[0].cpu()
            cells[0, at].imshow(picture)
            cells[0, at].set(title=wrapped(trainer.classes[sample.label], 18), xticks=[], yticks=[], frame_on=False)
            # Rounding errors of a constant map must not be stretched into a pattern.
            middle, half = (
                float(closeness.max() + closeness.min()) / 2,
                max(float(closeness.max() - closeness.min()) / 2, 1e-5),
            )
            heat = closeness.unflatten(0, (math.isqrt(len(closeness)), -1))
            overlay(cells[line, at], picture, heat, vmin=middle - half, vmax=middle + half)
        cells[line, 0].set_ylabel(wrapped(row.label, 18))


FIGURES = {"umap": umap, "transport": transport}


def _open(row: Row, rows: list[Row], root: str, method: str) -> tuple[Learner, Any]:
    """Load the lowest seed's model for the first data set and shots that every row has. It must have `method`."""
    common = [place for place in rows[0].runs if all(place in other.runs for other in rows)]
    require(common, "This figure needs a run of every row on one data set. Narrow it with --methods.")
    folder = row.runs[common[0]][min(row.runs[common[0]])].folder
    learner = prepare(RunSpec({"DATASET.ROOT": root}, eval_only=True, model_dir=str(folder))).learner
    require(hasattr(learner.trainer, method), f"This figure needs a trainer with `{method}`, which {folder} has not.")
    return learner, learner.trainer.eval()


def _by_class(samples: Sequence[Sample]) -> list[list[Sample]]:
    return [list(group) for _, group in groupby(samples, key=lambda sample: sample.label)]
