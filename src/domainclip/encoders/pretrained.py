"""Any pretrained timm model as a domain encoder."""

from pathlib import Path
from typing import Any

import timm
import torch
from torch import Tensor, nn

from domainclip.errors import DomainClipError, require

SHORT_NAMES = {"dinov2": "vit_small_patch14_dinov2.lvd142m"}
SIZE = 224


class MeanPatchToken(nn.Module):
    """Takes values between 0 and 1, and gives them the model's own normalisation."""

    mean: Tensor
    std: Tensor

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model
        self.num_features = model.num_features
        for statistic in ("mean", "std"):
            self.register_buffer(statistic, torch.tensor(model.pretrained_cfg[statistic]).view(3, 1, 1))

    def forward(self, images: Tensor) -> Tensor:
        features = self.model.forward_features((images - self.mean) / self.std).float()
        if features.ndim == 3:
            return features[:, getattr(self.model, "num_prefix_tokens", 0) :].mean(dim=1)
        channels_last = getattr(self.model, "output_fmt", "NCHW") == "NHWC"
        return features.mean(dim=(1, 2) if channels_last else (2, 3))


def is_known(name: str) -> bool:
    return name in SHORT_NAMES or name.startswith(("hf-hub:", "local-dir:")) or timm.is_model(name)


def load(name: str, size: int, weights: Path | None) -> MeanPatchToken:
    overlay = {"file": str(weights)} if weights else None
    try:
        model: Any = timm.create_model(
            SHORT_NAMES.get(name, name), pretrained=True, pretrained_cfg_overlay=overlay, num_classes=0
        )
    except (RuntimeError, OSError, ValueError) as error:
        raise DomainClipError(f"The encoder {name!r} could not be loaded: {error}") from error
    native = model.pretrained_cfg["input_size"][-1]
    if model.pretrained_cfg.get("fixed_input_size") and native != size:
        require(hasattr(model, "set_input_size"), f"The encoder {name!r} needs ENCODER_SIZE {native}.")
        model.set_input_size(img_size=(size, size))
    return MeanPatchToken(model)
