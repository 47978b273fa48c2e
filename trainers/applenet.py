"""APPLeNet (Singha et al., 2023), as in its code: CoCoOp with a shift that reads every block of the image tower."""

from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from domainclip.engine import Batch, Images, Setting
from domainclip.registry import TRAINERS

from .cocoop import ShiftedContext
from .coop import CTX_INIT, N_CTX


@TRAINERS.register
class APPLeNet(ShiftedContext):
    defaults = {
        "N_CTX": replace(N_CTX, default=4),
        "CTX_INIT": replace(CTX_INIT, default="a photo of a"),
        "REDUNDANCY_WEIGHT": Setting(0.05, "The weight of the context redundancy penalty."),
    }
    recipe = "APPLeNet/vit_b16_c4_ep100_batch4"

    def build(self) -> None:
        super().build()
        image, width = self.clip.image, self.clip.embed_dim
        self.levels = nn.ModuleList(nn.Linear(image.width, width) for _ in range(image.depth))
        down, up = nn.Linear(width, width // 16, bias=False), nn.Linear(width // 16, width, bias=False)
        self.gate = nn.Sequential(down, nn.ReLU(), up, nn.Sigmoid())
        self.rounds = nn.ModuleList(nn.Linear(2 * width, width) for _ in range(2))
        self.encode = self.clip.cached_in_passes(self.features_and_block_means)

    def features_and_block_means(self, images: Tensor) -> Tensor:
        features, outputs = self.clip.image.with_block_outputs(images)
        return torch.cat([features, *(output.mean(dim=1) for output in outputs)], dim=-1)

    def features_and_context(self, images: Images) -> tuple[Tensor, Tensor]:
        features, *means = self.encode(images).split(
            [self.clip.embed_dim, *(net.in_features for net in self.levels)], 1
        )
        self.clip.image.record(features)
        levels = [level(mean) for level, mean in zip(self.levels, means, strict=True)]
        fused = content = torch.stack([*levels, F.normalize(features, dim=-1)]).mean(dim=0)
        for layer in self.rounds:
            fused = layer(torch.cat([self.gate(fused) * content, content], dim=-1))
        return features, self.ctx + self.meta_net(fused)[:, None]

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        features, context = self.features_and_context(batch.images)
        entropy = F.cross_entropy(self.logits_with(features, context), batch.labels)
        # The authors take the logarithm of minus this mean, which is undefined once it is positive.
        mean = torch.det(context @ context.mT - torch.eye(len(self.ctx), device=context.device)).mean()
        redundancy = torch.log10(mean.abs() + 1e-8)
        return {"loss": entropy + self.options.REDUNDANCY_WEIGHT * redundancy, "ce": entropy, "crp": redundancy}
