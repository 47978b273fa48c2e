"""The figures that open the saved OTAT models: their features, and their transport plans."""

import math
import warnings
from collections.abc import Sequence
from itertools import groupby, islice
from typing import Any

import torch
from matplotlib.figure import Figure

from domainclip.commands import train
from domainclip.data.splits import Sample, load_split
from domainclip.engine.learner import Learner
from domainclip.engine.model_file import find_model
from domainclip.engine.run import Run
from domainclip.errors import DomainClipError, require
from domainclip.reports.drawing import COLUMN, PAGE, legend_below, overlay, panels, style, wrapped
from domainclip.reports.table import Row

IMAGES_OF_A_CLASS, HEAT_MAPS = 30, 6
_SHOWN_IN_THE_PAPER = ("airplane", "tennis court")


@torch.no_grad()
def umap(figure: Figure, rows: list[Row], root: str) -> None:
    """The image features of the test images, with a panel for each row."""
    try:
        from umap import UMAP
    except ModuleNotFoundError as error:
        raise DomainClipError("The UMAP figure needs umap-learn, which comes with domainclip[umap].") from error

    for axes, row in zip(panels(figure, 1, len(rows), (PAGE, 2.9))[0], rows, strict=True):
        learner, otat = _open(row, rows, root)
        samples = [sample for group in _by_class(learner.split.test) for sample in group[:IMAGES_OF_A_CLASS]]
        features = torch.cat([otat.embed(batch.images)[:, 0].cpu() for batch in learner.batches.in_order(samples)])
        with warnings.catch_warnings(action="ignore"):  # that a seed costs its threads
            points = UMAP(metric="cosine", min_dist=0.3, random_state=0).fit_transform(features.numpy())
        labels = torch.tensor([sample.label for sample in samples]).numpy()
        for label, name in enumerate(otat.classes):
            axes.scatter(*points[labels == label].T, s=4, linewidths=0, label=name, **style(label))
        axes.set(xticks=[], yticks=[], title=wrapped(row.label, 28), box_aspect=1)
        axes.spines[:].set(visible=True, color="0.7")
    legend_below(figure, 5)
    for handle in figure.legends[0].legend_handles:
        handle.set(sizes=[16])  # type: ignore[union-attr]


@torch.no_grad()
def transport(figure: Figure, rows: list[Row], root: str) -> None:
    """How cheaply each patch moves to the tokens of its image's class, with a line of images for each row."""
    grid: Any = None
    for line, row in enumerate(rows, start=1):
        learner, otat = _open(row, rows, root)
        firsts = [group[0] for group in _by_class(learner.split.test)]
        spread = firsts[1 :: max(1, len(firsts) // HEAT_MAPS)]
        named = [sample for sample in firsts if otat.classes[sample.label] in _SHOWN_IN_THE_PAPER]
        samples = list(islice(dict.fromkeys([*named, *spread]), HEAT_MAPS))
        if grid is None:
            grid = panels(figure, len(rows) + 1, len(samples), (PAGE, 0.3 + COLUMN / 3 * (len(rows) + 1)))
        for at, sample in enumerate(samples):
            batch = next(learner.batches.in_order([sample]))
            picture = otat.clip.image.denormalize(batch.images)[0].permute(1, 2, 0).clamp(0, 1).cpu()
            closeness = otat.patch_closeness(batch.images, sample.label)[0].cpu()
            grid[0, at].imshow(picture)
            grid[0, at].set(title=wrapped(otat.classes[sample.label], 18), xticks=[], yticks=[], frame_on=False)
            # Rounding errors of a constant map must not be stretched into a pattern.
            middle, half = (
                float(closeness.max() + closeness.min()) / 2,
                max(float(closeness.max() - closeness.min()) / 2, 1e-5),
            )
            heat = closeness.unflatten(0, (math.isqrt(len(closeness)), -1))
            overlay(grid[line, at], picture, heat, vmin=middle - half, vmax=middle + half)
        grid[line, 0].set_ylabel(wrapped(row.label, 18))


FIGURES = {"umap": umap, "transport": transport}


def _open(row: Row, rows: list[Row], root: str) -> tuple[Learner, Any]:
    """The lowest seed's model, on the first data set and shots that every row has."""
    common = [place for place in rows[0].runs if all(place in other.runs for other in rows)]
    require(common, "This figure needs a run of every row on one data set. Narrow it with --methods.")
    folder = row.runs[common[0]][min(row.runs[common[0]])].folder
    model = find_model(folder)
    cfg = train.configure(train.parse(["--root", root]), model.settings)
    learner = Run.for_evaluation(cfg, load_split(cfg), model).learner
    require(hasattr(learner.trainer, "patch_closeness"), f"This figure is for OTAT, but {folder} holds another method.")
    return learner, learner.trainer.eval()


def _by_class(samples: Sequence[Sample]) -> list[list[Sample]]:
    return [list(group) for _, group in groupby(samples, key=lambda sample: sample.label)]
