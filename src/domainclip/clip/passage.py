"""A pass through the image tower that can end early for some of its images."""

from collections.abc import Callable
from fractions import Fraction

import torch
from torch import Tensor

from domainclip.clip.block import Branches
from domainclip.clip.image import ImageTower, index_at


class Passage:
    """Gives the same values as `ImageTower.with_patches`, one depth at a time. It needs a standard, fast tower."""

    def __init__(self, tower: ImageTower, images: Tensor) -> None:
        self._tower, self._blocks_run = tower, 0
        self._stream = torch.cat([tower.first_stream(part) for part in tower.passes(images)])

    def keep(self, chosen: Tensor) -> None:
        """Go on with only the images that this mask chooses."""
        self._stream = self._stream[chosen]

    def read_patches(self, depth: Fraction, read: Callable[[Tensor], Tensor]) -> Tensor:
        """Run the blocks up to this share of the depth, and apply `read` to the patches of a few images at a time."""
        return self._run_to(index_at(depth, self._tower.depth) + 1, lambda part: read(self._tower.patches_of(part)))

    def features(self) -> Tensor:
        return self._run_to(self._tower.depth, self._tower.family.pooled)

    def _run_to(self, end: int, read: Callable[[Tensor], Tensor]) -> Tensor:
        blocks, self._blocks_run = self._tower.blocks[self._blocks_run : end], end

        def advance(part: Tensor) -> Tensor:
            stream = part
            for block in blocks:
                stream = block(stream, Branches())
            return read(part.copy_(stream))

        return torch.cat([advance(part) for part in self._tower.passes(self._stream)])
