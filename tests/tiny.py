"""A tiny CLIP, a tiny timm encoder and a tiny data set, all in their real formats."""

import json
import re
import string
from pathlib import Path

import numpy as np
import open_clip
import timm
import torch
from PIL import Image
from safetensors.torch import load_file, save_file

from domainclip import log

COLOURS = {
    "blue_lake": (20, 40, 220),
    "dark forest": (10, 90, 20),
    "green": (40, 230, 40),
    "red_roof": (220, 30, 30),
    "sand": (230, 210, 130),
    "snow": (245, 245, 245),
}
# The three widths differ, so that a method that takes one for another fails.
CLIP_CONFIG = {
    "embed_dim": 32,
    "quick_gelu": True,
    "vision_cfg": {"image_size": 32, "patch_size": 8, "layers": 9, "width": 24, "head_width": 12},
    "text_cfg": {"context_length": 77, "vocab_size": 49408, "width": 16, "heads": 2, "layers": 9},
}
TIMM_SIZES = {
    "image_size": 32,
    "timm_model_kwargs": {"img_size": 32, "patch_size": 8, "depth": 9, "embed_dim": 24, "num_heads": 2},
}
WORDS = ["a", "photo", "of", "aerial", "image", "google", "earth", "satellite", "view", "dense", "residential", "area"]


def write_clip(folder, seed=0, **changes):
    return _write_model(folder, {"model_cfg": {**CLIP_CONFIG, **changes}}, seed)


def write_siglip(folder):
    """A timm ViT with attention pooling and no class token, and a text tower without a mask."""
    pieces = ["<pad>", "<eos>", "<unk>", "▁", *string.ascii_lowercase, *WORDS, *(f"▁{word}" for word in WORDS)]
    pieces = list(dict.fromkeys(pieces))
    text, end = {"Sequence": {"id": "A", "type_id": 0}}, {"SpecialToken": {"id": "<eos>", "type_id": 0}}
    template = {
        "type": "TemplateProcessing",
        "single": [text, end],
        "pair": [text, {"Sequence": {"id": "B", "type_id": 1}}],
    }
    tokenizer = {  # written by hand, because the library's classes changed in its version 1.0
        "version": "1.0",
        "added_tokens": [],
        "normalizer": {"type": "Replace", "pattern": {"String": " "}, "content": "▁"},
        "post_processor": template | {"special_tokens": {"<eos>": {"id": "<eos>", "ids": [1], "tokens": ["<eos>"]}}},
        "model": {"type": "Unigram", "unk_id": 2, "vocab": [[piece, -1.0] for piece in pieces]},
    }
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    special = {"pad_token": "<pad>", "eos_token": "<eos>", "tokenizer_class": "PreTrainedTokenizerFast"}
    (folder / "tokenizer_config.json").write_text(json.dumps(special))
    config = open_clip.get_model_config("ViT-B-16-SigLIP2") | {"embed_dim": 24}
    config["vision_cfg"] |= TIMM_SIZES
    config["text_cfg"] |= {"vocab_size": len(pieces), "width": 16, "heads": 2, "layers": 9, "context_length": 40}
    preprocessing = {"mean": [0.5] * 3, "std": [0.5] * 3, "resize_mode": "squash"}
    return _write_model(folder, {"model_cfg": config, "preprocess_cfg": preprocessing})


def write_biomedclip(folder):
    """A timm ViT with a class token, and BERT."""
    letters = [start + letter for letter in string.ascii_lowercase for start in ("", "##")]
    pieces = list(dict.fromkeys(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", ".", *letters, *WORDS]))
    bert = {"model_type": "bert", "vocab_size": len(pieces), "hidden_size": 16, "intermediate_size": 40}
    bert |= {"num_hidden_layers": 9, "num_attention_heads": 2, "initializer_range": 0.2}
    (folder / "bert").mkdir(parents=True)
    (folder / "bert/config.json").write_text(json.dumps(bert))
    (folder / "vocab.txt").write_text("\n".join(pieces))
    (folder / "tokenizer_config.json").write_text('{"tokenizer_class": "BertTokenizer"}')
    vision = {"timm_model_name": "vit_base_patch16_224", "timm_pool": "", "timm_proj": "linear", **TIMM_SIZES}
    text = {"hf_model_name": str(folder / "bert"), "hf_tokenizer_name": "bert", "context_length": 48}
    text |= {"hf_proj_type": "mlp", "hf_pooler_type": "cls_last_hidden_state_pooler"}
    return _write_model(folder, {"model_cfg": {"embed_dim": 32, "vision_cfg": vision, "text_cfg": text}})


def _write_model(folder, config, seed=0):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "open_clip_config.json").write_text(json.dumps(config))
    torch.manual_seed(seed)
    with log.silenced("open_clip.factory"):
        model = open_clip.create_model(f"local-dir:{folder}", load_weights=False, pretrained_text=False)
    for name, parameter in model.named_parameters():
        if re.search(r"bias$|\.ln_|norm", name, re.IGNORECASE):  # their inits of 0 and 1 would hide mistakes
            parameter.data += 0.1 * torch.randn_like(parameter)
        elif name.startswith("visual.trunk.blocks"):  # at this width, timm's blocks would start close to doing nothing
            parameter.data *= 8
    save_file(model.state_dict(), folder / "open_clip_model.safetensors")
    return f"local-dir:{folder}"


def write_encoder(folder, architecture="vit_tiny_patch16_224", seed=0, **arguments):
    torch.manual_seed(seed)
    model = timm.create_model(architecture, num_classes=0, **arguments)
    timm.models._hub.save_for_hf(model, folder, model_args=arguments, safe_serialization=True)
    return f"local-dir:{folder}"


def write_images(folder, per_class=12, colours=COLOURS, seed=0):
    random = np.random.default_rng(seed)
    for name, colour in colours.items():
        (folder / name).mkdir(parents=True)
        for number in range(per_class):
            pixels = np.clip(colour + random.normal(0, 25, (40, 48, 3)), 0, 255).astype(np.uint8)
            Image.fromarray(pixels).save(folder / name / f"{number}.png")
    return folder


def results(folder):
    return json.loads(Path(folder, "results.json").read_text())


def values(folder):
    return load_file(Path(folder, "model.safetensors"))


def assert_same_run(folder, other):
    torch.testing.assert_close(values(folder), values(other), atol=0, rtol=0)
    assert Path(folder, "predictions.csv").read_text() == Path(other, "predictions.csv").read_text()
    assert results(folder)["accuracy"] == results(other)["accuracy"]


def write_examples(folder):
    """The files that docs/extending.md shows."""
    page = (Path(__file__).parents[1] / "docs/extending.md").read_text(encoding="utf-8")
    files = {folder / name: code for name, code in re.findall(r"```python\n# (\w+\.py)\n(.*?)```", page, re.DOTALL)}
    for path, code in files.items():
        path.write_text(code)
    return list(files)
