"""What the image tower and the text tower have in common."""

from collections.abc import Iterator, Sequence
from itertools import islice, zip_longest
from typing import Any

from torch import Tensor

from domainclip.clip.block import Block, Branches
from domainclip.errors import DomainClipError, require
from domainclip.precision import Precision


class Tower[Family]:
    """One of CLIP's two encoders. Any gives features, but only one of a known family takes prompts and branches."""

    kind: str

    def __init__(self, name: str, model: Any, precision: Precision, family: Family | None) -> None:
        self.name = name
        self.model = model
        self.precision = precision
        self.standard = family is not None
        self._family = family
        self._blocks: Sequence[Any] = getattr(family, "blocks", ())

    @property
    def family(self) -> Family:
        if self._family is None:
            raise DomainClipError(
                f"This method works inside the {self.kind} tower, and that of MODEL.BACKBONE.NAME {self.name!r} "
                "is not a standard transformer. Choose a backbone such as ViT-B/16 or SigLIP2."
            )
        return self._family

    @property
    def blocks(self) -> Sequence[Any]:
        return self._blocks if self.family else ()

    @property
    def depth(self) -> int:
        return len(self.blocks)

    @property
    def width(self) -> int:
        return len(self.blocks[0].norm_1.weight)

    def take_over_blocks(self, frozen: bool) -> None:
        self._blocks = [Block(block, self.precision, frozen) for block in self._blocks]

    def _with_additions(
        self, prompts: Sequence[Tensor], branches: Sequence[Branches]
    ) -> Iterator[tuple[Any, Tensor | None, Branches]]:
        """Yield each block with its prompt and branches. The first block's prompt is already in the embedding."""
        asked = max(len(prompts), len(branches))
        require(
            asked <= self.depth,
            f"The method adds to {asked} blocks, but the {self.kind} tower of {self.name!r} has {self.depth}.",
        )
        for block, prompt, added in zip_longest(self.blocks, [None, *islice(prompts, 1, None)], branches):
            yield block, prompt, added or Branches()
