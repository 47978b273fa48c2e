"""The towers as the papers' code runs them, on stock open_clip modules under autocast.

Every class has its own 77 tokens, every image its own pass through the text tower, and every block computes
all tokens. The tests hold the fast towers against these.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from domainclip.clip.block import Branches
from domainclip.clip.image import ImageTower
from domainclip.clip.sentences import Sentences
from domainclip.clip.text import TextTower


class PlainImageTower(ImageTower):
    def passes(self, images: Tensor) -> Sequence[Tensor]:
        return [images]

    def _run(
        self,
        images: Tensor,
        prompts: Sequence[Tensor],
        branches: Sequence[Branches],
        class_token_only: bool = False,
        outputs: list[Tensor] | None = None,
    ) -> Tensor:
        visual, batch = self.visual, len(images)
        with self.precision.autocast():
            patches = visual.conv1(images).flatten(2).transpose(1, 2)
            stream = torch.cat([visual.class_embedding.expand(batch, 1, -1), patches], dim=1)
            stream = stream + visual.positional_embedding
            if prompts:
                stream = torch.cat([stream, prompts[0].expand(batch, -1, -1)], dim=1)
            stream = visual.ln_pre(stream)
            for block, prompt, added in self._with_additions(prompts, branches):
                if prompt is not None:
                    stream = torch.cat([stream[:, : -prompt.shape[-2]], prompt.expand(batch, -1, -1)], dim=1)
                stream = _run_block(block, stream, added, mask=None)
                if outputs is not None:
                    outputs.append(stream)
        return stream


class PlainTextTower(TextTower):
    def _images_per_pass(self, sentences: Sentences) -> int:
        return 1

    def _run(
        self, sentences: Sentences, prompts: Sequence[Tensor], branches: Sequence[Branches], ends_only: bool
    ) -> Tensor:
        model = self.model
        padded = [[*sentence, *[0] * (model.context_length - len(sentence))] for sentence in sentences.ids]
        ids = torch.tensor(padded, device=self.precision.device)
        slots = torch.where(ids < 0)

        def with_prompt(stream: Tensor, prompt: Tensor) -> Tensor:
            return stream.index_put(slots, prompt[0, -1 - ids[slots]].to(stream.dtype))

        with self.precision.autocast():
            stream = model.token_embedding(ids.clamp(min=0))
            stream = (with_prompt(stream, prompts[0]) if prompts else stream) + model.positional_embedding
            for block, prompt, added in self._with_additions(prompts, branches):
                stream = stream if prompt is None else with_prompt(stream, prompt)
                stream = _run_block(block, stream, added, model.attn_mask)
        if ends_only:
            return stream[None, torch.arange(len(ids)), sentences.lengths - 1]
        return stream[None, :, : max(map(len, sentences.ids))]


def _run_block(block: Any, stream: Tensor, added: Branches, mask: Tensor | None) -> Tensor:
    attention, normed = block.attn, block.ln_1(stream)
    if added.inside_qkv:
        joined = F.linear(normed, attention.in_proj_weight, attention.in_proj_bias) + added.inside_qkv(normed)
        query, key, value = joined.unflatten(-1, (3, attention.num_heads, -1)).permute(2, 0, 3, 1, 4)
        attended = F.scaled_dot_product_attention(query, key, value, attn_mask=mask)
        update = attention.out_proj(attended.transpose(1, 2).flatten(2))
    else:
        update = attention(normed, attn_mask=mask)
    stream = sum((branch(stream) for branch in [added.beside_attention] if branch), stream + update)
    beside_mlp = (branch(stream) for branch in (added.beside_mlp, added.per_class) if branch)
    return sum(beside_mlp, stream + block.mlp(block.ln_2(stream)))
