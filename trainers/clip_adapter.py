"""CLIP-Adapter (Gao et al., 2024): a residual bottleneck on the frozen image feature."""

from torch import Tensor, nn

from domainclip.engine import Images, Setting, takes_files
from domainclip.registry import TRAINERS

from .zeroshot import FixedText


@TRAINERS.register
class CLIP_Adapter(FixedText):
    defaults = {"RATIO": Setting(0.2, "The share of the adapter's output in the image feature.")}
    recipe = "CLIP_Adapter/vit_b16_ep50"

    def build(self) -> None:
        width = self.clip.embed_dim
        down, up = nn.Linear(width, width // 4, bias=False), nn.Linear(width // 4, width, bias=False)
        self.fc = nn.Sequential(down, nn.ReLU(), up, nn.ReLU())

    @takes_files
    def logits(self, images: Images) -> Tensor:
        features = self.clip.image(images)
        return self.clip.logits(features.lerp(self.fc(features), self.options.RATIO), self.text)
