"""PromptSRC (Khattak et al., 2023): deep prompts in both towers, held close to CLIP without prompts."""

from collections.abc import Sequence

import torch
from open_clip import OPENAI_IMAGENET_TEMPLATES
from torch import Tensor, nn
from torch.nn import functional as F

from domainclip.clip import Slots
from domainclip.engine import Batch, Progress, Setting, Trainer, TrainingData, cached_in_eval
from domainclip.errors import require
from domainclip.registry import TRAINERS

TEMPLATES = [template("{}") for template in OPENAI_IMAGENET_TEMPLATES[:60]]


@TRAINERS.register
class PromptSRC(Trainer):
    defaults = {
        "N_CTX": Setting(4, "The number of prompt tokens in each block of each tower."),
        "CTX_INIT": Setting("a photo of a", "Words that the first text prompt starts from, if `N_CTX` is at most 4."),
        "PROMPT_DEPTH": Setting(9, "How many of the first blocks get prompts."),
        "TEXT_LOSS_WEIGHT": Setting(25.0, "The weight of the distance from frozen CLIP's text features."),
        "IMAGE_LOSS_WEIGHT": Setting(10.0, "The same for its image features."),
        "GPA_MEAN": Setting(15.0, "The epoch whose prompts count most in the final model, counted from 1."),
        "GPA_STD": Setting(1.0, "The standard deviation of the epochs' Gaussian weights.", above=0),
    }
    recipe = "PromptSRC/vit_b16_ep20"

    average: Tensor

    def build(self) -> None:
        text, image = self.clip.text, self.clip.image
        length, depth, most = self.options.N_CTX, self.options.PROMPT_DEPTH, min(text.depth, image.depth)
        require(1 <= depth <= most, f"PROMPT_DEPTH is {depth}, but must be 1 to {most} for {self.clip.name}.")
        first, self.rest = text.context(length, self.options.CTX_INIT if length <= 4 else "")
        self.text_prompts = nn.ParameterList([first, *(text.context(length)[0] for _ in range(1, depth))])
        self.image_prompts = nn.ParameterList(0.02 * torch.randn(length, image.width) for _ in range(depth))
        self.register_buffer("average", torch.zeros_like(self.flat_prompts()), persistent=False)

    def bind(self, classes: Sequence[str]) -> None:
        slots = Slots(self.options.N_CTX)
        self.sentences = self.clip.text.sentences([slots, self.rest, f"{name}."] for name in classes)

    @cached_in_eval
    def text_features(self) -> Tensor:
        return F.normalize(self.clip.text(self.sentences, list(self.text_prompts)), dim=-1)

    def image_features(self, images: Tensor) -> Tensor:
        return F.normalize(self.clip.image(images, list(self.image_prompts)), dim=-1)

    def logits(self, images: Tensor) -> Tensor:
        return self.clip.logits(self.image_features(images), self.text_features())

    def prepare(self, data: TrainingData) -> None:
        features = [self.clip.text(self.clip.text.fill(template, self.classes)) for template in TEMPLATES]
        self.frozen_text = F.normalize(torch.stack(features).mean(dim=0), dim=-1)

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        image, text = self.image_features(batch.images), self.text_features()
        frozen_image = F.normalize(self.clip.image(batch.images), dim=-1)
        student = self.clip.logits(image, text).log_softmax(dim=-1)
        teacher = self.clip.logits(frozen_image, self.frozen_text).log_softmax(dim=-1)
        terms = {
            "ce": F.nll_loss(student, batch.labels),
            "text": self.options.TEXT_LOSS_WEIGHT * F.l1_loss(text, self.frozen_text),
            "image": self.options.IMAGE_LOSS_WEIGHT * F.l1_loss(image, frozen_image),
            "kl": F.kl_div(student, teacher, reduction="sum", log_target=True) / student.numel(),
        }
        return {"loss": torch.stack(list(terms.values())).sum(), **terms}

    def before_step(self, progress: Progress) -> None:
        self.progress = progress

    def after_step(self, batch: Batch) -> None:
        if self.progress.ends_epoch:
            distances = (torch.arange(1, self.progress.epochs + 1) - self.options.GPA_MEAN) / self.options.GPA_STD
            self.average += float((-(distances**2) / 2).softmax(dim=0)[self.progress.epoch]) * self.flat_prompts()

    def finish(self, data: TrainingData) -> None:
        if data.has_ended and self.average.any():
            nn.utils.vector_to_parameters(self.average.clone(), self.parameters())

    def flat_prompts(self) -> Tensor:
        return nn.utils.parameters_to_vector(self.parameters()).detach()
