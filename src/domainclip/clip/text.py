"""The text tower."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from domainclip.clip.block import Branches
from domainclip.clip.sentences import Layout, Part, Reading, Sentences, Slots
from domainclip.clip.text_families import TextFamily, text_family
from domainclip.clip.tower import Tower
from domainclip.errors import require
from domainclip.precision import Precision


class TextTower(Tower[TextFamily]):
    """Takes the classes' sentences and returns float32 features, not of unit length.

    `prompts[i]` is [rows, width] and fills the sentences' slots: the first as word embeddings, each further
    one before block i. Where one is [images, rows, width], the result has that leading dimension too.
    `branches[i]` is added to block i.
    """

    kind = "text"

    def __init__(self, name: str, model: Any, precision: Precision, tokenizer: Any) -> None:
        super().__init__(name, model, precision, text_family(model, tokenizer))
        self.tokenizer = tokenizer

    def fill(self, template: str, classes: Iterable[str]) -> Sentences:
        """The sentences of a template such as "a photo of a {}."."""
        require("{}" in template, f"The TEMPLATE {template!r} has no {{}} for the class name.")
        texts = [template.replace("{}", name) for name in classes]
        if not self.standard:
            ids = self.tokenizer(texts)
            return Sentences(ids.tolist(), self.precision, Reading(ids.shape[1], 0, False, True, None))
        return self.sentences([text] for text in texts)

    def sentences(self, parts_of_classes: Iterable[Sequence[Part]]) -> Sentences:
        """The sentences made of words, slots for a prompt, and token ids."""
        sentences, reading = [], self.family.reading
        *start, end = self.tokenizer.encode("", add_special_tokens=True)
        for parts in parts_of_classes:
            ids: list[int] = []
            for part in parts:
                ids += self._ids(part, is_first=not ids)
            sentences.append(ids := [*start, *ids, end])
            words = " ".join(part for part in parts if isinstance(part, str))
            require(
                len(ids) <= reading.context_length,
                f"The sentence {words[:200]!r} takes {len(ids)} tokens with its context, and the text tower reads "
                f"{reading.context_length}. Shorten the class name or the context.",
            )
        return Sentences(sentences, self.precision, reading)

    def context(self, length: int, phrase: str = "") -> tuple[nn.Parameter, list[int]]:
        """Create a learnable prompt of `length` tokens, and return it with the token ids of the rest of `phrase`.

        The prompt starts as the embeddings of the phrase's first tokens or, without a phrase, as noise.
        """
        require(length >= 1, f"N_CTX is {length}, but a prompt needs at least 1 token.")
        noise = 0.02 * torch.randn(length, self.width)
        if not phrase:
            return nn.Parameter(noise), []
        ids = self._ids(phrase.replace("_", " "), is_first=True)
        require(len(ids) >= length, f"CTX_INIT {phrase!r} has {len(ids)} tokens, fewer than N_CTX {length}.")
        return nn.Parameter(self.family.word_embedding.weight[ids[:length]].cpu()), ids[length:]

    def __call__(
        self, sentences: Sentences, prompts: Sequence[Tensor] = (), branches: Sequence[Branches] = ()
    ) -> Tensor:
        """The features, [classes, embedding]."""
        if not self.standard and not prompts and not branches:
            with self.precision.autocast():
                return self.model.encode_text(sentences.padded.ids).float()
        return self._encode(sentences, prompts, branches, ends_only=True)

    def tokens(self, sentences: Sentences, prompts: Sequence[Tensor] = (), branches: Sequence[Branches] = ()) -> Tensor:
        """All projected tokens, [classes, longest, embedding]. Those past `sentences.lengths` mean nothing.

        A sentence's last token is its feature, wherever in the sentence the backbone pools.
        """
        return self._encode(sentences, prompts, branches, ends_only=False)

    def _ids(self, part: Part, is_first: bool) -> list[int]:
        if isinstance(part, Slots):
            return [-1 - row for row in range(part.first, part.first + part.length)]
        if not isinstance(part, str):
            return part
        # SentencePiece has other tokens for a word that follows a space.
        before = "" if is_first else "a "
        return self.tokenizer.encode(before + part)[len(self.tokenizer.encode(before)) :]

    def _encode(
        self, sentences: Sentences, prompts: Sequence[Tensor], branches: Sequence[Branches], ends_only: bool
    ) -> Tensor:
        if {prompt.shape[-2] for prompt in prompts} - {0} != {sentences.prompt_rows} - {0}:
            raise ValueError(f"The sentences have slots for prompts of {sentences.prompt_rows} rows.")
        images = max((len(prompt) for prompt in prompts if prompt.ndim == 3), default=0)
        size = self._images_per_pass(sentences)
        parts = []
        for start in range(0, images or 1, size):
            own = [prompt[start : start + size] if prompt.ndim == 3 else prompt[None] for prompt in prompts]
            stream = self._run(sentences, own, branches, ends_only)
            parts.append(self.family.projected(stream))
        return torch.cat(parts) if images else parts[0][0]

    def _images_per_pass(self, sentences: Sentences) -> int:
        return self.precision.items_per_pass(sentences.packed.ids.numel())

    def _run(
        self, sentences: Sentences, prompts: Sequence[Tensor], branches: Sequence[Branches], ends_only: bool
    ) -> Tensor:
        """The last block's output, [images, classes, width] or [images, classes, longest, width]."""
        # If a branch treats classes differently, their common prefix cannot be shared.
        layout = sentences.one_per_row if any(added.per_class for added in branches) else sentences.packed
        images = max(map(len, prompts), default=1)
        stream = self.family.word_embedding(layout.ids).repeat(images, 1, 1)
        if prompts:
            stream = _with_prompt(stream, prompts[0], layout)
        stream = self.family.with_positions(stream, layout.positions.repeat(images, 1))
        mask, ends = layout.mask.repeat(images, 1, 1, 1), layout.ends.repeat(images, 1)

        def read_ends(tokens: Tensor) -> Tensor:
            return tokens.take_along_dim(ends[..., None], dim=1)

        for block, prompt, added in self._with_additions(prompts, branches):
            if prompt is not None:
                stream = _with_prompt(stream, prompt, layout)
            if ends_only and block is self.blocks[-1]:
                stream = block(stream, added, read_ends(mask[:, 0])[:, None], read_ends)
            else:
                stream = block(stream, added, mask)
        cells = stream.reshape(images, -1, self.width)
        return cells[:, layout.end_order if ends_only else layout.token_cells]


def _with_prompt(stream: Tensor, prompt: Tensor, layout: Layout) -> Tensor:
    cells = stream.view(-1, layout.ids.numel(), stream.shape[-1])
    rows = prompt[:, layout.slot_rows].expand(len(cells), -1, -1)
    return cells.index_copy(1, layout.slot_cells, rows).view_as(stream)
