"""How Blend looks at an image: its views, the statistics of its patches, and their scaling."""

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn import functional as F

CENTRE_WIDTH = 2.5 / 14  # the standard deviation of the weights around the centre, as a share of the side
MOST_BAND_LENGTH = 1.0  # so that a cloud or a fill value in a band cannot outweigh the picture


class View(NamedTuple):
    zoomed: bool = False  # the middle two thirds
    transposed: bool = False
    upside_down: bool = False

    def __call__(self, images: Tensor) -> Tensor:
        if self.zoomed:
            top, left = (round(side / 6) for side in images.shape[2:])
            images = F.interpolate(images[..., top:-top, left:-left], images.shape[2:], mode="bicubic")
        images = images.flip(2, 3) if self.upside_down else images
        return images.mT if self.transposed else images


def mean_near_centre(patches: Tensor) -> Tensor:
    rows, columns = ((torch.arange(side, device=patches.device) + 0.5) / side - 0.5 for side in patches.shape[1:3])
    weights = (-(rows[:, None] ** 2 + columns**2) / (2 * CENTRE_WIDTH**2)).flatten().softmax(dim=0)
    return weights @ patches.flatten(1, 2)


STATISTICS: dict[str, Callable[[Tensor], Tensor]] = {  # of [images, rows, columns, width]
    "mean": lambda patches: patches.mean(dim=(1, 2)),
    "centre": mean_near_centre,
    "deviation": lambda patches: (patches - patches.mean(dim=(1, 2), keepdim=True)).square().mean(dim=(1, 2)).sqrt(),
}


class Domain(NamedTuple):
    signs: tuple[str, ...]  # captions by which CLIP recognises this kind of image
    templates: tuple[str, ...]
    views: tuple[View, ...]  # the regression is fitted to two or more; a prediction averages the first two
    statistics: tuple[str, ...]
    sharpness: float  # the factor that turns the regression's scores into logits


DOMAINS = {  # a saved model stores an index into this, so new entries go at the end
    "overhead": Domain(
        ("a satellite image.", "an aerial photo."),
        (
            "a google earth image of a {}.",
            "aerial imagery of {}.",
            "google maps satellite view of a {}.",
            "an aerial photo of a {}.",
            "a top-down view of a {}.",
        ),
        (
            View(),
            View(zoomed=True, transposed=True),
            View(transposed=True, upside_down=True),
            View(zoomed=True, upside_down=True),
        ),
        ("mean",),  # a scene has no centre
        sharpness=15,
    ),
    "other": Domain(
        ("a photo.", "a drawing.", "a medical scan.", "an x-ray image.", "a microscope image."),
        ("a photo of a {}.",),
        (View(), View(zoomed=True)),  # no flips, as left and right may be what tells the classes apart
        ("centre", "deviation"),
        sharpness=6,
    ),
}
VIEWS = list(dict.fromkeys(view for domain in DOMAINS.values() for view in domain.views))


class Scaling(NamedTuple):
    """Turns descriptions into the regression's input. A description is several groups of values side by side.

    For images of more than three bands, the statistics of the bands follow the last group.
    """

    widths: Sequence[int]  # of the groups, of which the image feature is the first
    mean: Tensor
    deviation: Tensor
    whitening: Tensor  # [statistics, statistics]

    @classmethod
    def fitted(
        cls, described: Tensor, labels: Tensor, widths: Sequence[int], standardises: bool, band_weight: float
    ) -> Self:
        mean = described.mean(dim=0)
        *variances, _ = (described - mean).square_().mean(dim=0).tensor_split(list(accumulate(widths)))
        # A few images say little about one value's variance, so it is shrunk halfway to that of its group.
        deviation = torch.cat([own + own.mean() for own in variances]).sqrt().clamp(min=1e-8)
        whitening = band_weight * _whitening(described[:, sum(widths) :] - mean[sum(widths) :], labels)
        return cls(widths, mean, deviation if standardises else torch.ones_like(deviation), whitening)

    def __call__(self, described: Tensor) -> tuple[Tensor, Tensor]:
        """The input, whose groups together have unit length, and the image feature without the training mean."""
        sizes = [*self.widths, len(self.whitening)]
        *groups, bands = (
            own - mean for own, mean in zip(described.split(sizes, -1), self.mean.split(sizes), strict=True)
        )
        scaled = (
            F.normalize(own / deviation, dim=-1)
            for own, deviation in zip(groups, self.deviation.split(sizes[:-1]), strict=True)
        )
        x = torch.cat(list(scaled), dim=-1).div_(len(groups) ** 0.5)
        if len(self.whitening):
            bands = bands @ self.whitening
            excess = (bands.norm(dim=-1, keepdim=True) / MOST_BAND_LENGTH).clamp(min=1)
            x = torch.cat([x, bands / excess], dim=-1)
        return x, groups[0].clone()

    def standardised(self, described: Tensor) -> Tensor:
        """Unlike the regression's input, this keeps how far an image is from the mean. The bands count as 0."""
        return F.pad((described - self.mean)[:, : len(self.deviation)] / self.deviation, (0, len(self.whitening)))


def _whitening(centred: Tensor, labels: Tensor) -> Tensor:
    """The matrix after which the statistics vary equally little within the classes, and have a mean square of 1.

    It brings out a band, or a difference of bands such as the vegetation index, that tells the classes apart.
    """
    if not centred.any():
        return centred.new_zeros(centred.shape[1], centred.shape[1])
    scales = centred.std(dim=0).double().clamp(min=1e-6)
    values, members = centred / scales, F.one_hot(labels).double()
    residuals = values - (members.T @ values / members.sum(dim=0).clamp(min=1)[:, None])[labels]
    # Few images give a singular covariance, so it is shrunk towards the total covariance and the identity.
    covariance = (residuals.T @ residuals + 0.1 * values.T @ values) / len(values) + 0.02 * torch.eye(len(scales)).to(
        values
    )
    matrix = torch.linalg.inv(torch.linalg.cholesky(covariance)).T
    return (matrix / scales[:, None] / (values @ matrix).square().sum(dim=1).mean().sqrt()).float()
