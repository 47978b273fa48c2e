"""The text tower."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from open_clip import CLIP, SimpleTokenizer
from torch import Tensor, nn

from domainclip.clip.block import Branches, are_standard
from domainclip.clip.sentences import Layout, Part, Sentences, Slots
from domainclip.clip.tower import Tower
from domainclip.errors import require
from domainclip.precision import Precision


class TextTower(Tower):
    """Takes the classes' sentences and returns float32 features, not of unit length.

    `prompts[i]` is [rows, width] and fills the sentences' slots: the first as word embeddings, each further
    one before block i. Where one is [images, rows, width], the result has that leading dimension too.
    `branches[i]` is added to block i.
    """

    kind = "text"

    def __init__(self, name: str, model: Any, precision: Precision, tokenizer: Any) -> None:
        standard = (
            type(model) is CLIP
            and type(tokenizer) is SimpleTokenizer
            and model.text_pool_type == "argmax"
            and model.attn_mask is not None
            and isinstance(model.text_projection, nn.Parameter)
            and are_standard(model.transformer.resblocks)
        )
        super().__init__(name, model, precision, model, standard)
        self.tokenizer = tokenizer

    def fill(self, template: str, classes: Iterable[str]) -> Sentences:
        """The sentences of a template such as "a photo of a {}."."""
        require("{}" in template, f"The TEMPLATE {template!r} has no {{}} for the class name.")
        texts = [template.replace("{}", name) for name in classes]
        if not self.standard:
            return Sentences(self.tokenizer(texts).tolist(), self.precision)
        return self.sentences([text] for text in texts)

    def sentences(self, parts_of_classes: Iterable[Sequence[Part]]) -> Sentences:
        """The sentences made of words, slots for a prompt, and token ids."""
        self.require_standard()
        sentences, limit = [], self.model.context_length
        for parts in parts_of_classes:
            ids = [token for part in parts for token in self._ids(part)]
            words = " ".join(part for part in parts if isinstance(part, str))
            require(
                len(ids) + 2 <= limit,
                f"The sentence {words[:200]!r} takes {len(ids) + 2} tokens with its context, and CLIP reads "
                f"{limit}. Shorten the class name or the context.",
            )
            sentences.append([self.tokenizer.sot_token_id, *ids, self.tokenizer.eot_token_id])
        return Sentences(sentences, self.precision)

    def context(self, length: int, phrase: str = "") -> tuple[nn.Parameter, list[int]]:
        """Create a learnable prompt of `length` tokens, and return it with the token ids of the rest of `phrase`.

        The prompt starts as the embeddings of the phrase's first tokens or, without a phrase, as noise.
        """
        require(length >= 1, f"N_CTX is {length}, but a prompt needs at least 1 token.")
        noise = 0.02 * torch.randn(length, self.width)
        if not phrase:
            return nn.Parameter(noise), []
        ids = self._ids(phrase.replace("_", " "))
        require(len(ids) >= length, f"CTX_INIT {phrase!r} has {len(ids)} tokens, fewer than N_CTX {length}.")
        return nn.Parameter(self.model.token_embedding.weight[ids[:length]].cpu()), ids[length:]

    def __call__(
        self, sentences: Sentences, prompts: Sequence[Tensor] = (), branches: Sequence[Branches] = ()
    ) -> Tensor:
        """The projected end tokens, [classes, embedding]."""
        if not self.standard and not prompts and not branches:
            with self.precision.autocast():
                ids = torch.tensor(sentences.ids, device=self.precision.device)
                return self.model.encode_text(ids).float()
        return self._encode(sentences, prompts, branches, ends_only=True)

    def tokens(self, sentences: Sentences, prompts: Sequence[Tensor] = (), branches: Sequence[Branches] = ()) -> Tensor:
        """All projected tokens, [classes, longest, embedding]. Those past `sentences.lengths` mean nothing."""
        return self._encode(sentences, prompts, branches, ends_only=False)

    def _ids(self, part: Part) -> list[int]:
        if isinstance(part, Slots):
            return [-1 - row for row in range(part.first, part.first + part.length)]
        return self.tokenizer.encode(part) if isinstance(part, str) else part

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
            parts.append(self.model.ln_final(stream) @ self.model.text_projection)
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
        stream = self.model.token_embedding(layout.ids).repeat(images, 1, 1)
        if prompts:
            stream = _with_prompt(stream, prompts[0], layout)
        stream = stream + self.model.positional_embedding[layout.positions].repeat(images, 1, 1)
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
