"""MedSAM's image encoder (Ma et al., 2024), which is timm's SAM ViT-B."""

from pathlib import Path

import timm
from timm.models.vision_transformer_sam import checkpoint_filter_fn
from torch import nn

from domainclip.checkpoints import read_state
from domainclip.tensors import load_strictly

FILE = "medsam_vit_b.pth"
URL = f"https://zenodo.org/records/10689643/files/{FILE}"
CHECKSUM = "md5:3bb6db55bd0c9ca30b61248bca72f8d6"
SIZE = 1024


def load(path: Path) -> nn.Module:
    """Without classes, the model returns the mean over the grid of its 256 channels."""
    model = timm.create_model("samvit_base_patch16", num_classes=0)
    # A file of the image encoder alone has SAM's names for the MLP too, and timm renames them only in a whole SAM.
    state = {key.replace("mlp.lin", "mlp.fc"): value for key, value in read_state(path).items()}
    load_strictly(model, checkpoint_filter_fn(state, model), f"{path} is not the MedSAM checkpoint {FILE}")
    return model
