"""A backbone's tokenizer, with the interface of open_clip's."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import open_clip
import tokenizers
import torch
from huggingface_hub import hf_hub_download
from open_clip.tokenizer import DEFAULT_CONTEXT_LENGTH, get_clean_fn
from torch import Tensor

from domainclip.clip.loading import naming_failures
from domainclip.clip.named import architecture_of


class SigLIPTokenizer:
    """Gives the ids of open_clip's tokenizer for the SigLIP models, which would need all of transformers."""

    def __init__(self, tokenizer_file: Path, config_file: Path, context_length: int) -> None:
        self._tokenizer = _without_padding(tokenizers.Tokenizer.from_file(str(tokenizer_file)))
        self.pad_token_id = self._tokenizer.token_to_id(json.loads(config_file.read_bytes())["pad_token"])
        self.context_length = context_length

    def encode(self, text: str, add_special_tokens: bool = False) -> list[int]:
        return self._tokenizer.encode(get_clean_fn("canonicalize")(text), add_special_tokens=add_special_tokens).ids

    def __call__(self, texts: Sequence[str]) -> Tensor:
        length, ends = self.context_length, self.encode("", add_special_tokens=True)
        rows = ([*self.encode(text)[: length - len(ends)], *ends, *[self.pad_token_id] * length] for text in texts)
        return torch.tensor([row[:length] for row in rows])


def _without_padding(tokenizer: Any) -> Any:
    """tokenizers 1.0 has a new interface, and transformers still requires the one before it."""
    if hasattr(tokenizer, "compile"):
        tokenizer.padding = tokenizer.truncation = None
        return tokenizer.compile()
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer


def load_tokenizer(name: str) -> Any:
    architecture = architecture_of(name)
    with naming_failures(name):
        config = open_clip.get_model_config(architecture).get("text_cfg", {})
        is_siglip = "siglip" in config.get("hf_tokenizer_name", "").lower()
        if not is_siglip or config.get("tokenizer_kwargs") != {"clean": "canonicalize"}:
            return open_clip.get_tokenizer(architecture)
        tokenizer_file, config_file = (
            Path(name.removeprefix("local-dir:"), file)
            if name.startswith("local-dir:")
            else Path(hf_hub_download(config["hf_tokenizer_name"], file))
            for file in ("tokenizer.json", "tokenizer_config.json")
        )
        return SigLIPTokenizer(tokenizer_file, config_file, config.get("context_length", DEFAULT_CONTEXT_LENGTH))
