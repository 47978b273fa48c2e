"""Any pretrained timm model as a domain encoder."""

from pathlib import Path
from typing import Any

import timm
import torch
from torch import Tensor, nn

from domainclip.checkpoints import USUAL_KEYS, read_state
from domainclip.errors import DomainClipError, require
from domainclip.tensors import require_readable_folder

SHORT_NAMES = {"dinov2": "vit_small_patch14_dinov2.lvd142m"}
SIZE = 224
_AVERAGED_KEYS = ("state_dict_ema", "model_ema")  # timm prefers the moving average of the weights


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
    model = _from_file(name, weights) if weights else _create(name)
    native = model.pretrained_cfg["input_size"][-1]
    if model.pretrained_cfg.get("fixed_input_size") and native != size:
        require(hasattr(model, "set_input_size"), f"The encoder {name!r} needs ENCODER_SIZE {native}.")
        model.set_input_size(img_size=(size, size))
    return MeanPatchToken(model)


def _from_file(name: str, path: Path) -> Any:
    """timm converts the layouts of the original releases, and reads Google's .npz checkpoints by itself."""
    is_jax = path.suffix == ".npz"
    source = {"file": str(path)} if is_jax else {"state_dict": read_state(path, (*_AVERAGED_KEYS, *USUAL_KEYS))}
    model = _create(name, source="", **source)
    # timm leaves the weights that a file lacks random, and does not say which. They differ in a second model.
    with torch.random.fork_rng(devices=[]):
        second = _create(name, source="", **source).state_dict()
    missing = [key for key, value in model.state_dict().items() if not torch.equal(value, second[key])]
    require(not missing, f"ENCODER_WEIGHTS {path} does not fit {name}: it lacks {', '.join(missing[:4])}.")
    model.pretrained_cfg.pop("state_dict", None)  # a second copy of the weights
    return model


def _create(name: str, **overlay: Any) -> Any:
    try:
        return timm.create_model(
            SHORT_NAMES.get(name, name), pretrained=True, pretrained_cfg_overlay=overlay, num_classes=0
        )
    except Exception as error:  # timm passes on the errors of several libraries
        if name.startswith("local-dir:"):
            require_readable_folder(Path(name.removeprefix("local-dir:")))
        raise DomainClipError(f"The encoder {name!r} could not be loaded: {error}") from error
