"""A tiny CLIP, a tiny timm encoder and a tiny data set, all in their real formats."""

import json
import re
from pathlib import Path

import numpy as np
import open_clip
import timm
import torch
from PIL import Image
from safetensors.torch import load_file, save_file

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


def write_clip(folder, seed=0, **changes):
    config = {**CLIP_CONFIG, **changes}
    torch.manual_seed(seed)
    model = open_clip.CLIP(**config)
    for name, parameter in model.named_parameters():
        if name.endswith("bias") or ".ln_" in name:  # their inits of 0 and 1 would hide mistakes
            parameter.data += 0.1 * torch.randn_like(parameter)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))
    save_file(model.state_dict(), folder / "open_clip_model.safetensors")
    return f"local-dir:{folder}"


def write_encoder(folder, architecture="vit_tiny_patch16_224", seed=0, **arguments):
    torch.manual_seed(seed)
    model = timm.create_model(architecture, num_classes=0, **arguments)
    timm.models._hub.save_for_hf(model, folder, model_args=arguments, safe_serialization=True)
    return f"local-dir:{folder}"


def write_images(folder, per_class=12, colours=COLOURS):
    random = np.random.default_rng(0)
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
