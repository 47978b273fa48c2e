"""Blend, our recipe: zero-shot CLIP, corrected by a ridge regression on features from several depths of its tower.

It has a closed form, so there are no training steps and nothing to choose on validation images.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F
from yacs.config import CfgNode

from domainclip.engine import Trainer, TrainingData
from domainclip.errors import require, require_choice
from domainclip.registry import TRAINERS


class View(NamedTuple):
    zoomed: bool = False  # the middle two thirds
    transposed: bool = False
    upside_down: bool = False

    def __call__(self, images: Tensor) -> Tensor:
        if self.zoomed:
            top, left = (round(side / 6) for side in images.shape[2:])
            images = F.interpolate(images[..., top:-top, left:-left], images.shape[2:], mode="bicubic")
        images = images.flip(2, 3) if self.upside_down else images
        return images.mT if self.transposed else images


class Domain(NamedTuple):
    signs: tuple[str, ...]  # what CLIP takes its images for
    templates: tuple[str, ...]
    views: tuple[View, ...]  # all are fitted to, and the first two are averaged in a prediction
    sharpness: float  # from the regression's scores to logits


DOMAINS = {  # a model stores the place of its domain here
    "overhead": Domain(
        ("a satellite image.", "an aerial photo."),
        (
            "a google earth image of a {}.",
            "aerial imagery of {}.",
            "google maps satellite view of a {}.",
            "an aerial photo of a {}.",
            "a top-down view of a {}.",
        ),
        (
            View(),
            View(zoomed=True, transposed=True),
            View(transposed=True, upside_down=True),
            View(zoomed=True, upside_down=True),
        ),
        sharpness=15,
    ),
    "other": Domain(
        ("a photo.", "a drawing.", "a medical scan.", "an x-ray image.", "a microscope image."),
        ("a photo of a {}.",),
        (View(), View(zoomed=True)),  # left and right may be what tells the classes apart
        sharpness=6,
    ),
}
DEPTHS = (3, 4, 5, 6)  # in sixths of the tower


@TRAINERS.register
class Blend(Trainer):
    defaults = {"DOMAIN": "auto", "RIDGE": 0.2, "COSINE_WEIGHT": 3.0, "PROBABILITY_WEIGHT": 0.15, "TEST_VIEWS": 2}
    recipe = "Blend/vit_b16"
    free_at_test = ("PREC", "TEST_VIEWS")

    domain_number: Tensor
    mean: Tensor
    weight: Tensor

    @classmethod
    def settle(cls, cfg: CfgNode) -> None:
        options = cfg.TRAINER.BLEND
        require_choice("TRAINER.BLEND.DOMAIN", options.DOMAIN, ("auto", *DOMAINS))
        require(options.RIDGE > 0, f"TRAINER.BLEND.RIDGE is {options.RIDGE}, but must be above 0.")
        require(options.TEST_VIEWS in (1, 2), f"TRAINER.BLEND.TEST_VIEWS is {options.TEST_VIEWS}, but must be 1 or 2.")
        require(not cfg.EPISODES.WAYS, "Blend fits all classes at once, so it takes no episodes.")

    def build(self) -> None:
        image = self.clip.image
        self.blocks = [max(0, image.depth * sixths // 6 - 1) for sixths in DEPTHS]
        self.widths = [self.clip.embed_dim, *[image.width] * len(DEPTHS)]
        self.fitted_classes = self.classes
        views = {view for domain in DOMAINS.values() for view in domain.views}
        self.extractors = {view: self.clip.cached_in_passes(partial(self.describe, view=view)) for view in views}
        self.register_buffer("domain_number", torch.zeros(()))
        self.register_buffer("mean", torch.zeros(sum(self.widths)))
        self.register_buffer("weight", torch.zeros(sum(self.widths) + 1, len(self.classes)))

    def bind(self, classes: Sequence[str]) -> None:
        name, self.domain = list(DOMAINS.items())[int(self.domain_number)]
        if self.mean.any():  # until it is fitted, the domain is not known
            self.facts["domain"] = name
        self.text = self.class_features(self.fitted_classes)
        self.other_text = None if classes == self.fitted_classes else self.class_features(classes)

    def class_features(self, classes: Sequence[str]) -> Tensor:
        return F.normalize(
            torch.stack([self.text_features(own, classes) for own in self.domain.templates]).sum(0), dim=-1
        )

    def load_values(self, values: Mapping[str, Tensor], source: str) -> None:
        super().load_values(values, source)
        self.bind(self.classes)  # with the saved domain's templates

    def text_features(self, template: str, names: Sequence[str]) -> Tensor:
        return F.normalize(self.clip.text(self.clip.text.fill(template, names)), dim=-1)

    def describe(self, images: Tensor, view: View) -> Tensor:
        """The image feature and the mean patch of some blocks, each of unit length, side by side."""
        features, outputs = self.clip.image.with_block_outputs(view(images))
        means = [F.layer_norm(outputs[block][:, 1:], (self.widths[-1],)).mean(dim=1) for block in self.blocks]
        return torch.cat([F.normalize(group, dim=-1) for group in (features, *means)], dim=-1)

    def finish(self, data: TrainingData) -> None:
        whole = data.features(self.extractors[View()], data.train())[0]
        name = self.recognise(whole) if self.options.DOMAIN == "auto" else self.options.DOMAIN
        self.domain_number.fill_(list(DOMAINS).index(name))
        views = DOMAINS[name].views
        described = torch.cat([whole, *(data.features(self.extractors[view], data.train())[0] for view in views[1:])])
        self.mean = described.mean(dim=0)
        self.bind(self.classes)
        x, image = self.inputs(described)
        x = F.pad(x, (0, 1), value=1)
        missing = F.one_hot(data.labels.repeat(len(views)), len(self.classes)) - self.prior(image)
        ridge = self.options.RIDGE * len(views) * torch.eye(min(x.shape), device=x.device)
        if len(x) < x.shape[1]:  # the same solution, from the smaller system
            self.weight = x.T @ torch.linalg.solve(x @ x.T + ridge, missing)
        else:
            self.weight = torch.linalg.solve(x.T @ x + ridge, x.T @ missing)

    def recognise(self, described: Tensor) -> str:
        image = described[:, : self.clip.embed_dim].mean(dim=0)
        return max(DOMAINS, key=lambda name: float((self.text_features("{}", DOMAINS[name].signs) @ image).max()))

    def inputs(self, described: Tensor) -> tuple[Tensor, Tensor]:
        """The regression's input, and the image feature. Neither holds what all the images have in common."""
        groups = (described - self.mean).split(self.widths, dim=-1)
        x = torch.cat([F.normalize(group, dim=-1) for group in groups], dim=-1) / len(groups) ** 0.5
        return x, groups[0]

    def prior(self, image: Tensor) -> Tensor:
        options, cosines = self.options, image @ self.text.T
        probabilities = (self.clip.logit_scale * cosines).softmax(dim=-1)
        return options.COSINE_WEIGHT * (cosines - cosines.mean(-1, True)) + options.PROBABILITY_WEIGHT * probabilities

    def logits_and_features(self, images: Tensor) -> tuple[Tensor, Tensor]:
        views = self.domain.views[: self.options.TEST_VIEWS]
        x, image = self.inputs(torch.stack([self.extractors[view](images) for view in views]).mean(dim=0))
        fitted = self.domain.sharpness * (self.prior(image) + x @ self.weight[:-1] + self.weight[-1])
        if self.other_text is None:
            return fitted, x
        # The names decide how likely the fitted classes are together, and the fit how they share that.
        logits = self.clip.logit_scale * image @ self.other_text.T
        if known := [at for at, name in enumerate(self.classes) if name in self.fitted_classes]:
            shares = fitted[:, [self.fitted_classes.index(self.classes[at]) for at in known]].log_softmax(dim=-1)
            logits[:, known] = logits[:, known].logsumexp(dim=-1, keepdim=True) + shares
        return logits, x

    def logits(self, images: Tensor) -> Tensor:
        return self.logits_and_features(images)[0]
