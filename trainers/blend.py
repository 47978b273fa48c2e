"""Blend, our recipe: zero-shot CLIP, corrected by a ridge regression on features from several depths of its tower.

It has a closed form, so there are no training steps and nothing to choose on validation images.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from domainclip.engine import Episode, Images, Setting, Trainer, TrainingData, cached_in_eval, takes_files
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
    signs: tuple[str, ...]  # captions by which CLIP recognises this kind of image
    templates: tuple[str, ...]
    views: tuple[View, ...]  # the regression is fitted to all; a prediction averages the first two
    sharpness: float  # the factor that turns the regression's scores into logits


DOMAINS = {  # a saved model stores an index into this, so new entries go at the end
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
        (View(), View(zoomed=True)),  # no flips, as left and right may be what tells the classes apart
        sharpness=6,
    ),
}
VIEWS = list(dict.fromkeys(view for domain in DOMAINS.values() for view in domain.views))
DEPTHS = (3, 4, 5, 6)  # in sixths of the tower


class Head(NamedTuple):
    """A fitted regression."""

    text: Tensor  # [classes, embedding]
    mean: Tensor  # of the training images' descriptions
    weight: Tensor  # [description + 1, classes], with the bias last


@TRAINERS.register
class Blend(Trainer):
    defaults = {
        "DOMAIN": Setting("auto", "The kind of image. `auto` lets CLIP tell.", choices=("auto", *DOMAINS)),
        "RIDGE": Setting(0.2, "The penalty of the ridge regression.", above=0),
        "COSINE_WEIGHT": Setting(3.0, "The weight of the zero-shot cosines in the first score."),
        "PROBABILITY_WEIGHT": Setting(0.15, "The weight of the zero-shot probabilities in the first score."),
        "TEST_VIEWS": Setting(2, "Views per prediction. 1 is twice as fast.", at_least=1, below=3, free_at_test=True),
    }
    recipe = "Blend/vit_b16"

    domain_number: Tensor
    mean: Tensor
    weight: Tensor

    def build(self) -> None:
        image = self.clip.image
        self.blocks = [max(0, image.depth * sixths // 6 - 1) for sixths in DEPTHS]
        self.widths = [self.clip.embed_dim, *[image.width] * len(DEPTHS)]
        self.fitted_classes = self.classes
        self.extractors = {view: self.clip.cached_in_passes(partial(self.describe, view=view)) for view in VIEWS}
        self.register_buffer("domain_number", torch.zeros(()))
        self.register_buffer("mean", torch.zeros(sum(self.widths)))
        self.register_buffer("weight", torch.zeros(sum(self.widths) + 1, len(self.classes)))

    def bind(self, classes: Sequence[str]) -> None:
        name, self.domain = list(DOMAINS.items())[int(self.domain_number)]
        if self.mean.any():  # until it is fitted, the domain is not known
            self.facts["domain"] = name

    @cached_in_eval
    def fitted_text(self) -> Tensor:
        return self.class_features(self.fitted_classes, self.domain)

    @cached_in_eval
    def asked_text(self) -> Tensor:
        return self.class_features(self.classes, self.domain)

    @cached_in_eval
    def text_of_every_domain(self) -> dict[str, Tensor]:
        return {name: self.class_features(self.classes, domain) for name, domain in DOMAINS.items()}

    @cached_in_eval
    def signs(self) -> dict[str, Tensor]:
        return {name: self.text_features("{}", domain.signs) for name, domain in DOMAINS.items()}

    def class_features(self, classes: Sequence[str], domain: Domain) -> Tensor:
        return F.normalize(torch.stack([self.text_features(own, classes) for own in domain.templates]).sum(0), dim=-1)

    def text_features(self, template: str, names: Sequence[str]) -> Tensor:
        return F.normalize(self.clip.text(self.clip.text.fill(template, names)), dim=-1)

    def describe(self, images: Tensor, view: View) -> Tensor:
        """The image feature and the mean patch of some blocks, each of unit length, side by side."""
        features, outputs = self.clip.image.with_block_outputs(view(images))
        means = [F.layer_norm(outputs[block][:, 1:], (self.widths[-1],)).mean(dim=1) for block in self.blocks]
        return torch.cat([F.normalize(group, dim=-1) for group in (features, *means)], dim=-1)

    def finish(self, data: TrainingData) -> None:
        whole = data.features(self.extractors[View()], data.train())[0]
        name = self.domain_of(whole)
        self.domain_number.fill_(list(DOMAINS).index(name))
        others = (data.features(self.extractors[view], data.train())[0] for view in DOMAINS[name].views[1:])
        text = self.class_features(self.classes, DOMAINS[name])
        _, self.mean, self.weight = self.fit_head(torch.stack([whole, *others]), data.labels, text)
        self.bind(self.classes)

    def domain_of(self, described: Tensor) -> str:
        if self.options.DOMAIN != "auto":
            return self.options.DOMAIN
        image = described[:, : self.clip.embed_dim].mean(dim=0)
        return max(DOMAINS, key=lambda name: float((self.signs()[name] @ image).max()))

    def fit_head(self, described: Tensor, labels: Tensor, text: Tensor) -> Head:
        """Fit what the zero-shot score lacks, from the [views, images, description] of the training images."""
        views, mean = len(described), described.flatten(0, 1).mean(dim=0)
        x, image = self.inputs(described.flatten(0, 1), mean)
        x = F.pad(x, (0, 1), value=1)
        missing = F.one_hot(labels.repeat(views), len(text)) - self.prior(image, text)
        ridge = self.options.RIDGE * views * torch.eye(min(x.shape), device=x.device)
        if len(x) < x.shape[1]:  # the dual form gives the same solution from a smaller system
            return Head(text, mean, x.T @ torch.linalg.solve(x @ x.T + ridge, missing))
        return Head(text, mean, torch.linalg.solve(x.T @ x + ridge, x.T @ missing))

    def inputs(self, described: Tensor, mean: Tensor) -> tuple[Tensor, Tensor]:
        """The regression's input and the image feature, both with the training mean subtracted."""
        groups = (described - mean).split(self.widths, dim=-1)
        x = torch.cat([F.normalize(group, dim=-1) for group in groups], dim=-1) / len(groups) ** 0.5
        return x, groups[0]

    def prior(self, image: Tensor, text: Tensor) -> Tensor:
        options, cosines = self.options, image @ text.T
        probabilities = (self.clip.logit_scale * cosines).softmax(dim=-1)
        return options.COSINE_WEIGHT * (cosines - cosines.mean(-1, True)) + options.PROBABILITY_WEIGHT * probabilities

    def scores(self, head: Head, x: Tensor, image: Tensor) -> Tensor:
        return self.prior(image, head.text) + x @ head.weight[:-1] + head.weight[-1]

    def embed(self, images: Tensor) -> Tensor:
        """[images, views, description]. Which views an episode uses depends on the domain of its support images."""
        return torch.stack([self.extractors[view](images) for view in VIEWS], dim=1)

    def episode_logits(self, episode: Episode) -> Tensor:
        support, (ways, shots) = episode.support.flatten(0, 1), episode.support.shape[:2]
        name = self.domain_of(support[:, VIEWS.index(View())])
        views = [VIEWS.index(view) for view in DOMAINS[name].views]
        labels = torch.arange(ways * shots, device=support.device) // shots
        head = self.fit_head(
            support[:, views].transpose(0, 1), labels, self.text_of_every_domain()[name][episode.classes]
        )
        queries = episode.queries[:, views[: self.options.TEST_VIEWS]].mean(dim=1)
        return DOMAINS[name].sharpness * self.scores(head, *self.inputs(queries, head.mean))

    def logits_and_features(self, images: Images) -> tuple[Tensor, Tensor]:
        views = self.domain.views[: self.options.TEST_VIEWS]
        x, image = self.inputs(torch.stack([self.extractors[view](images) for view in views]).mean(dim=0), self.mean)
        fitted = self.domain.sharpness * self.scores(Head(self.fitted_text(), self.mean, self.weight), x, image)
        if self.classes == self.fitted_classes:
            return fitted, x
        # Zero-shot scores set the total probability of the fitted classes; the regression divides it among them.
        logits = self.clip.logit_scale * image @ self.asked_text().T
        if known := [at for at, name in enumerate(self.classes) if name in self.fitted_classes]:
            shares = fitted[:, [self.fitted_classes.index(self.classes[at]) for at in known]].log_softmax(dim=-1)
            logits[:, known] = logits[:, known].logsumexp(dim=-1, keepdim=True) + shares
        return logits, x

    @takes_files
    def logits(self, images: Images) -> Tensor:
        return self.logits_and_features(images)[0]
