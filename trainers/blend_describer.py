"""From images to Blend's descriptions: the image feature, and statistics of the patches at several depths."""

from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional as F

from domainclip.clip import Clip
from domainclip.clip.passage import Passage
from domainclip.features import FeatureCache, Images, pixels_of

from .blend_parts import STATISTICS, VIEWS, Domain, View


class Describer:
    """A description holds groups of unit length side by side: the feature, and then each statistic at each depth.

    The feature cache keeps whole descriptions. A domain uses only some of the statistics.
    """

    def __init__(self, clip: Clip, twelfths: Sequence[int], by_domain: bool) -> None:
        self._tower, self._by_domain = clip.image, by_domain
        self._depths = [Fraction(own, 12) for own in twelfths]
        self._statistics = list(STATISTICS) if by_domain else ["mean"]
        self.widths = [clip.embed_dim, *clip.image.widths_at(self._depths) * len(self._statistics)]
        self._group_depths = [Fraction(1), *self._depths * len(self._statistics)]
        self._extractors = {view: clip.cached_in_passes(partial(self._describe, view=view)) for view in VIEWS}

    def __getitem__(self, view: View) -> Callable[[Images], Tensor]:
        """The cached function that describes images in this view."""
        return self._extractors[view]

    def _describe(self, images: Tensor, view: View) -> Tensor:
        features, patches = self._tower.with_patches(view(images), self._depths)
        by_depth = [self._summarised(own).unbind(dim=1) for own in patches]
        groups = (group for of_one_statistic in zip(*by_depth, strict=True) for group in of_one_statistic)
        return torch.cat([F.normalize(features, dim=-1), *groups], dim=-1)

    def _summarised(self, patches: Tensor) -> Tensor:
        """[images, statistics, width]."""
        return F.normalize(torch.stack([STATISTICS[name](patches) for name in self._statistics], dim=1), dim=-1)

    def as_far_as_needed(self, images: Images, suffices: Callable[[Tensor], Tensor]) -> Tensor:
        """The descriptions of the first view. Once `suffices` is true of an image, its later groups may stay NaN."""
        cache, needs_gradient = self[View()], isinstance(images, Tensor) and images.requires_grad
        if not isinstance(cache, FeatureCache) or needs_gradient or torch.compiler.is_exporting():
            return cache(images)
        described = cache.stored(images)
        unfinished = described.isnan().any(dim=1) & ~suffices(described)
        if unfinished.any():
            self._fill_in(described, pixels_of(images), unfinished, suffices)
            cache.store(images, described, unfinished)
        return described

    def _fill_in(
        self, described: Tensor, images: Tensor, running: Tensor, suffices: Callable[[Tensor], Tensor]
    ) -> None:
        """Write into the `running` rows, one depth at a time."""
        passage = Passage(self._tower, images[running])
        features, statistics = described.tensor_split(self.widths[:1], dim=1)
        by_depth = statistics.unflatten(1, (len(self._statistics), len(self._depths), -1)).unbind(dim=2)
        for depth, place in sorted((depth, place) for place, depth in enumerate(self._depths)):
            by_depth[place][running] = passage.read_patches(depth, self._summarised)
            goes_on = running & ~suffices(described)
            if not goes_on.any():
                return
            passage.keep(goes_on[running])
            running = goes_on
        features[running] = F.normalize(passage.features(), dim=-1)

    def used_in(self, domain: Domain, described: Tensor) -> Tensor:
        groups = described.split(self.widths, dim=-1)
        return torch.cat([groups[place] for place in self._groups_of(domain)], dim=-1)

    def widths_in(self, domain: Domain) -> list[int]:
        return [self.widths[place] for place in self._groups_of(domain)]

    def early_columns(self, domain: Domain, width: int) -> list[Tensor]:
        """For each depth before the last block, the places of the values that are known there.

        `width` is that of the domain's part of a description, with the statistics of any bands, which are always known.
        """
        of_groups = [float(self._group_depths[place]) for place in self._groups_of(domain)]
        depths = torch.tensor(of_groups).repeat_interleave(torch.tensor(self.widths_in(domain)))
        depths = F.pad(depths, (0, width - len(depths))).to(self._tower.precision.device)
        return [(depths <= own).nonzero()[:, 0] for own in sorted(set(of_groups) - {1})]

    def _groups_of(self, domain: Domain) -> list[int]:
        """The places in `widths` of the groups that this domain uses."""
        used = domain.statistics if self._by_domain else self._statistics
        names = [name for name in self._statistics for _ in self._depths]
        return [0, *(place for place, name in enumerate(names, start=1) if name in used)]
