"""CLIP-LoRA (Zanella and Ben Ayed, 2024): low-rank updates of the query, key and value maps of both towers."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from yacs.config import CfgNode

from domainclip.clip import Branches
from domainclip.engine import Images, Setting, cached_in_eval
from domainclip.registry import TRAINERS

from .zeroshot import ZeroshotCLIP


@TRAINERS.register
class CLIP_LoRA(ZeroshotCLIP):
    defaults = {
        "RANK": Setting(2, "The rank of each update.", at_least=1),
        "ALPHA": Setting(1.0, "An update is scaled by this, over the square root of the rank."),
        "DROPOUT": Setting(0.25, "The dropout rate on an update's input.", at_least=0, below=1),
    }
    recipe = "CLIP_LoRA/vit_b16"

    def build(self) -> None:
        self.image_updates, self.text_updates = (
            nn.ModuleList(LowRankUpdate(tower.width, self.options) for _ in range(tower.depth))
            for tower in (self.clip.image, self.clip.text)
        )

    @cached_in_eval
    def text_features(self) -> Tensor:
        return self.clip.text(self.sentences, branches=[Branches(inside_qkv=update) for update in self.text_updates])

    def logits(self, images: Images) -> Tensor:
        features = self.clip.image(images, branches=[Branches(inside_qkv=update) for update in self.image_updates])
        return self.clip.logits(features, self.text_features())


class LowRankUpdate(nn.Module):
    """Three low-rank updates, for the query, the key and the value, each with its own dropout mask."""

    def __init__(self, width: int, options: CfgNode) -> None:
        super().__init__()
        self.down = nn.Parameter((2 * torch.rand(3, options.RANK, width) - 1) / width**0.5)  # A
        self.up = nn.Parameter(torch.zeros(3, width, options.RANK))  # B
        self.scale, self.dropout = options.ALPHA / options.RANK**0.5, options.DROPOUT

    def forward(self, stream: Tensor) -> Tensor:
        low = torch.cat([F.linear(F.dropout(stream, self.dropout, self.training), down) for down in self.down], dim=-1)
        return F.linear(self.scale * low, torch.block_diag(*self.up))
