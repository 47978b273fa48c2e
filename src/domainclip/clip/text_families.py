"""What differs between the families of text transformer: the embedding, the attention mask and the pooling."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from open_clip import CLIP, SimpleTokenizer
from open_clip.hf_model import ClsLastHiddenStatePooler, HFTextEncoder
from open_clip.transformer import TextTransformer
from torch import Tensor, nn

from domainclip.clip import layers
from domainclip.clip.sentences import Reading


class TextFamily(ABC):
    blocks: Sequence[layers.Layers | None]
    word_embedding: nn.Embedding
    reading: Reading

    @abstractmethod
    def with_positions(self, words: Tensor, positions: Tensor) -> Tensor:
        """The first block's input, from the embedded words and their places in the sentence."""

    @abstractmethod
    def projected(self, stream: Tensor) -> Tensor:
        """The last block's tokens in the space of the features."""


class OpenClipText(TextFamily):
    """CLIP's tower, which is causal, and SigLIP's, in which every token also sees the padding."""

    def __init__(self, text: Any, pooled: int | None, pad: int) -> None:
        self._text, self.word_embedding = text, text.token_embedding
        self.blocks = [layers.of_open_clip(block) for block in text.transformer.resblocks]
        is_causal = text.attn_mask is not None
        self.reading = Reading(text.context_length, pad, is_causal, not is_causal or pooled is not None, pooled)

    def with_positions(self, words: Tensor, positions: Tensor) -> Tensor:
        return words + self._text.positional_embedding[positions]

    def projected(self, stream: Tensor) -> Tensor:
        normed, projection = self._text.ln_final(stream), self._text.text_projection
        if projection is None:
            return normed
        return projection(normed) if isinstance(projection, nn.Linear) else normed @ projection


class Bert(TextFamily):
    """BiomedCLIP's tower."""

    def __init__(self, text: Any, context_length: int) -> None:
        self._embeddings, self._projection = text.transformer.embeddings, text.proj
        self.word_embedding = self._embeddings.word_embeddings
        self.blocks = [layers.of_bert(block) for block in text.transformer.encoder.layer]
        self.reading = Reading(context_length, text.config.pad_token_id, is_causal=False, sees_padding=False, pooled=0)

    def with_positions(self, words: Tensor, positions: Tensor) -> Tensor:
        own = self._embeddings
        return own.LayerNorm(words + own.token_type_embeddings.weight[0] + own.position_embeddings(positions))

    def projected(self, stream: Tensor) -> Tensor:
        return self._projection(stream)


def text_family(model: Any, tokenizer: Any) -> TextFamily | None:
    """None for a tower that only open_clip can run."""
    if getattr(tokenizer, "strip_sep_token", False) or getattr(tokenizer, "tokenizer_mode", ""):
        return None
    text: Any = model if type(model) is CLIP else getattr(model, "text", None)
    if type(text) is HFTextEncoder:
        is_bert = text.config.model_type == "bert" and type(text.pooler) is ClsLastHiddenStatePooler
        return Bert(text, tokenizer.context_length) if is_bert else None
    if type(text) is CLIP:
        return _of_open_clip(text, text.text_pool_type, tokenizer)
    if type(text) is TextTransformer and text.cls_emb is None and not text.use_pad_mask:
        return _of_open_clip(text, text.pool_type, tokenizer)
    return None


def _of_open_clip(text: Any, pooling: str, tokenizer: Any) -> TextFamily | None:
    pools_end = pooling == "argmax" and type(tokenizer) is SimpleTokenizer  # whose end token has the largest id
    if not (pools_end or pooling == "last"):
        return None
    family = OpenClipText(text, None if pools_end else text.context_length - 1, tokenizer.pad_token_id or 0)
    return family if all(family.blocks) else None
