"""The towers as the papers' code runs them, on the backbone's own layers under autocast.

Every class has its own sentence of full length, every image its own pass through the text tower, and every block
computes all tokens. The tests hold the fast towers against these, and these against open_clip.
"""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from domainclip.clip.block import Branch, Branches
from domainclip.clip.image import ImageTower
from domainclip.clip.layers import Layers
from domainclip.clip.sentences import Sentences
from domainclip.clip.text import TextTower


class PlainImageTower(ImageTower):
    def passes(self, images: Tensor) -> Sequence[Tensor]:
        return [images]

    def _run(
        self,
        images: Tensor,
        prompts: Sequence[Tensor] = (),
        branches: Sequence[Branches] = (),
        first_token_only: bool = False,
    ) -> Iterator[Tensor]:
        family, batch = self.family, len(images)
        with self.precision.autocast():
            stream = family.with_positions(family.patch_embedding(images).flatten(2).transpose(1, 2))
            length = stream.shape[1]
            if prompts:
                stream = torch.cat([stream, prompts[0].expand(batch, -1, -1)], dim=1)
            stream = family.first_norm(stream)
        for block, prompt, added in self._with_additions(prompts, branches):
            if prompt is not None:
                stream = torch.cat([stream[:, :length], prompt.expand(batch, -1, -1)], dim=1)
            with self.precision.autocast():
                stream = _run_block(block, stream, added)
            yield stream[:, :length]


class PlainTextTower(TextTower):
    def _images_per_pass(self, sentences: Sentences) -> int:
        return 1

    def _run(
        self, sentences: Sentences, prompts: Sequence[Tensor], branches: Sequence[Branches], ends_only: bool
    ) -> Tensor:
        family, (ids, slots, token_positions) = self.family, sentences.padded
        positions = torch.arange(ids.shape[1], device=ids.device)
        is_masked = not (family.reading.is_causal or family.reading.sees_padding)
        mask = (positions < sentences.lengths[:, None])[:, None, None] if is_masked else None

        def with_prompt(stream: Tensor, prompt: Tensor) -> Tensor:
            return stream.index_put(slots, prompt[0, -1 - ids[slots]].to(stream.dtype))

        with self.precision.autocast():
            stream = family.word_embedding(ids.clamp(min=0))
            stream = family.with_positions(with_prompt(stream, prompts[0]) if prompts else stream, positions)
            for block, prompt, added in self._with_additions(prompts, branches):
                stream = stream if prompt is None else with_prompt(stream, prompt)
                stream = _run_block(block, stream, added, mask, family.reading.is_causal)
        tokens = stream.take_along_dim(token_positions[..., None], dim=1)
        return (tokens.take_along_dim(sentences.lengths[:, None, None] - 1, dim=1)[:, 0] if ends_only else tokens)[None]


def _run_block(
    block: Layers, stream: Tensor, added: Branches, mask: Tensor | None = None, is_causal: bool = False
) -> Tensor:
    def attention(x: Tensor) -> Tensor:
        maps = [F.linear(x, *own) for own in block.qkv]
        joined = maps[0] if len(maps) == 1 else torch.cat(maps, dim=-1)
        joined = joined + added.inside_qkv(x) if added.inside_qkv else joined
        query, key, value = joined.unflatten(-1, (3, block.heads, -1)).permute(2, 0, 3, 1, 4)
        attended = F.scaled_dot_product_attention(query, key, value, attn_mask=mask, is_causal=is_causal)
        return F.linear(attended.transpose(1, 2).flatten(2), *block.out)

    def mlp(x: Tensor) -> Tensor:
        return F.linear(block.activation(F.linear(x, *block.up)), *block.down)

    def sublayer(x: Tensor, layer: Branch, norm: Branch, *beside: Branch | None) -> Tensor:
        total = sum((branch(x) for branch in beside if branch), x + layer(x if block.norms_follow else norm(x)))
        return norm(total) if block.norms_follow else total

    stream = sublayer(stream, attention, block.norm_1, added.beside_attention)
    return sublayer(stream, mlp, block.norm_2, added.beside_mlp, added.per_class)
