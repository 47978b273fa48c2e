"""LP++ (Huang et al., 2024): a linear probe blended with the text features, with step sizes that are computed."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from domainclip.engine import Images, Setting, TrainingData, takes_files
from domainclip.registry import TRAINERS

from .zeroshot import FixedText

FIRST_BLEND, STEPS_PER_BLEND_STEP = 250, 10


@TRAINERS.register
class LPPlusPlus(FixedText):
    defaults = {"STEPS": Setting(300, "The number of gradient steps.")}
    recipe = "LPPlusPlus/vit_b16"
    scores_unseen_classes = False
    chooses_on_validation = True

    weight: Tensor
    bias: Tensor
    blend: Tensor

    def build(self) -> None:
        layer = nn.Linear(self.clip.embed_dim, len(self.classes)).requires_grad_(False)
        for name, value in (("weight", layer.weight), ("bias", layer.bias), ("blend", torch.zeros_like(layer.bias))):
            self.register_buffer(name, value.data)

    def finish(self, data: TrainingData) -> None:
        (train, labels), (val, val_labels) = (
            data.features(self.clip.image, part) for part in (data.view(0), data.val())
        )
        train, val = F.normalize(train, dim=-1), F.normalize(val, dim=-1)
        members, cosines = F.one_hot(labels, len(self.classes)).float(), train @ self.text.T
        self.weight = members.T @ train
        self.blend.fill_(FIRST_BLEND * ((members * cosines).sum(dim=0) / members.sum(dim=0)).mean())
        rate = 4 * len(train) / torch.linalg.eigvalsh(train.T @ train)[-1]
        blend_rate = len(train) / (4 * cosines.square().sum(dim=0).max())

        optimizer = torch.optim.SGD([self.weight, self.bias], float(rate), momentum=0.9)
        blend_gradient = torch.zeros_like(self.blend)  # the authors' code never clears it
        most_hits, best = -1, (self.weight, self.bias, self.blend)
        for step in range(1, self.options.STEPS + 1):
            error = (self.scores(train).softmax(dim=-1) - members) / len(train)  # the loss's gradient by the logits
            self.weight.grad, self.bias.grad = error.T @ train, error.sum(dim=0)
            optimizer.step()
            blend_gradient += (error * cosines).sum(dim=0)
            if step % STEPS_PER_BLEND_STEP == 0:
                self.blend -= blend_rate * blend_gradient
            if (hits := int((self.scores(val).argmax(dim=-1) == val_labels).sum())) >= most_hits:
                most_hits, best = hits, (self.weight.clone(), self.bias.clone(), self.blend.clone())
        self.weight, self.bias, self.blend = best

    def scores(self, features: Tensor) -> Tensor:
        return F.linear(features, self.weight + self.blend[:, None] * self.text, self.bias)

    @takes_files
    def logits(self, images: Images) -> Tensor:
        return self.scores(F.normalize(self.clip.image(images), dim=-1))
