"""Tip-Adapter (Zhang et al., 2022): zero-shot logits, plus a vote of the most similar training images."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from domainclip.engine import Images, Setting, TrainingData, takes_files
from domainclip.registry import TRAINERS

from .zeroshot import FixedText

LEAST, BETAS, ALPHAS = 0.1, 200, 20  # the search's lower end, and how many values it tries


@TRAINERS.register
class TipAdapter(FixedText):
    # The authors set these for each data set. They are EuroSAT's, the only overhead images among theirs.
    defaults = {
        "VIEWS": Setting(10, "Augmented views that are averaged for each training image.", at_least=1),
        "ALPHA": Setting(2.0, "The weight of the vote while the keys are trained."),
        "BETA": Setting(1.0, "The sharpness of the vote while the keys are trained."),
        "MOST_ALPHA": Setting(10.0, "The upper end of the search for the weight."),
        "MOST_BETA": Setting(12.0, "The upper end of the search for the sharpness."),
    }
    recipe = "TipAdapter/vit_b16"
    scores_unseen_classes = False
    chooses_on_validation = True

    keys: Tensor
    values: Tensor
    chosen: Tensor

    def build(self) -> None:
        self.register_buffer("keys", torch.empty(0, self.clip.embed_dim))
        self.register_buffer("values", torch.empty(0, len(self.classes)))
        self.register_buffer("chosen", torch.tensor([self.options.ALPHA, self.options.BETA]))

    def prepare(self, data: TrainingData) -> None:
        views = [data.features(self.clip.image, data.view(number))[0] for number in range(self.options.VIEWS)]
        self.keys.data = F.normalize(torch.stack(views).mean(dim=0), dim=-1)
        self.values = F.one_hot(data.labels, len(self.classes)).float()

    def finish(self, data: TrainingData) -> None:
        features, labels = data.features(self.clip.image, data.val())
        zero_shot, affinity = self.clip.logits(features, self.text), self.affinity(features)
        alphas, betas = (
            LEAST + torch.arange(count, device=labels.device) * (most - LEAST) / count
            for count, most in ((ALPHAS, self.options.MOST_ALPHA), (BETAS, self.options.MOST_BETA))
        )
        guesses = ((zero_shot + alphas[:, None, None] * self.votes(affinity, beta)).argmax(dim=-1) for beta in betas)
        first_best = int(torch.cat([(guess == labels).sum(dim=-1) for guess in guesses]).argmax())
        self.chosen = torch.stack([alphas[first_best % ALPHAS], betas[first_best // ALPHAS]])

    def affinity(self, features: Tensor) -> Tensor:
        return F.normalize(features, dim=-1) @ self.keys.T

    def votes(self, affinity: Tensor, beta: Tensor | float) -> Tensor:
        return (beta * (affinity - 1)).exp() @ self.values

    @takes_files
    def logits(self, images: Images) -> Tensor:
        alpha, beta = (self.options.ALPHA, self.options.BETA) if self.training else self.chosen
        features = self.clip.image(images)
        return self.clip.logits(features, self.text) + alpha * self.votes(self.affinity(features), beta)


@TRAINERS.register
class TipAdapterF(TipAdapter):
    """Tip-Adapter with keys that are trained."""

    recipe = "TipAdapterF/vit_b16_ep20"

    def build(self) -> None:
        super().build()
        self.keys = nn.Parameter(self.keys)
