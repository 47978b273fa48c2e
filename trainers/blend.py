"""Blend, our recipe: zero-shot CLIP, corrected by a ridge regression on features from several depths of its tower.

It has a closed form, so there are no training steps and nothing to choose on validation images.
"""

from collections.abc import Iterable, Sequence
from fractions import Fraction
from functools import partial
from itertools import chain
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F
from yacs.config import CfgNode

from domainclip.data.names import name_key
from domainclip.engine import Episode, Images, Setting, Trainer, TrainingData, cached_in_eval, takes_files
from domainclip.errors import require
from domainclip.features import ImageFiles
from domainclip.registry import TRAINERS
from domainclip.transductive import margin, refine

from .blend_parts import DOMAINS, STATISTICS, VIEWS, Domain, Scaling, View, ridge_regression

PSEUDO_LABEL_SHARPNESS = 4.0


class Head(NamedTuple):
    """A fitted regression."""

    text: Tensor  # [classes, embedding]
    scaling: Scaling
    weight: Tensor  # [inputs + 1, classes], with the bias last


class Described(NamedTuple):
    """All that a regression is fitted to."""

    domain: str
    labelled: Tensor  # [views, images, description]
    unlabelled: Tensor | None  # [images, description]


@TRAINERS.register
class Blend(Trainer):
    defaults = {
        "DOMAIN": Setting("auto", "The kind of image. `auto` lets CLIP tell.", choices=("auto", *DOMAINS)),
        "DESCRIPTIONS": Setting((), "Entries `name=description`. Such a class is known by both."),
        "DEPTHS": Setting((6, 8, 10, 12), "Where the patches are read, in twelfths of the image tower's depth."),
        "STATISTICS": Setting(
            "mean",
            "What describes those patches. `by_domain` takes their mean in overhead images, and in others their mean "
            "near the centre and their standard deviation.",
            choices=("mean", "by_domain"),
        ),
        "STANDARDISE": Setting(False, "Divide each value of a description by its shrunk standard deviation."),
        "BALANCE_CLASSES": Setting(False, "Give each class the same total weight, however many images it has."),
        "BAND_WEIGHT": Setting(0.0, "The weight of the statistics of an image with more than three bands.", at_least=0),
        "RIDGE": Setting(0.2, "The penalty of the ridge regression.", above=0),
        "COSINE_WEIGHT": Setting(3.0, "The weight of the zero-shot cosines in the first score."),
        "PROBABILITY_WEIGHT": Setting(0.15, "The weight of the zero-shot probabilities in the first score."),
        "UNLABELLED_WEIGHT": Setting(0.5, "The weight of an unlabelled image, where a labelled one has 1.", above=0),
        "TEST_VIEWS": Setting(2, "Views per prediction. 1 is twice as fast.", at_least=1, below=3, free_at_test=True),
    }
    recipe = "Blend/vit_b16"
    learns_from_unlabelled = True
    added_buffers = ("text", "deviation", "whitening")

    domain_number: Tensor
    text: Tensor
    mean: Tensor
    deviation: Tensor
    whitening: Tensor
    weight: Tensor

    @classmethod
    def settle(cls, cfg: CfgNode) -> None:
        depths = cfg.TRAINER.BLEND.DEPTHS
        are_twelfths = all(type(depth) is int and 1 <= depth <= 12 for depth in depths)
        require(are_twelfths, f"TRAINER.BLEND.DEPTHS is {depths}, but must be whole numbers from 1 to 12.")
        for entry in cfg.TRAINER.BLEND.DESCRIPTIONS:
            is_pair = all(part.strip() for part in str(entry).partition("="))
            require(is_pair, f"TRAINER.BLEND.DESCRIPTIONS holds {entry!r}, but each entry must be 'name=description'.")

    @classmethod
    def uses_other_bands(cls, cfg: CfgNode) -> bool:
        return cls.options_in(cfg).BAND_WEIGHT > 0

    def build(self) -> None:
        self.depths = [Fraction(twelfths, 12) for twelfths in self.options.DEPTHS]
        self.statistics = list(STATISTICS) if self.options.STATISTICS == "by_domain" else ["mean"]
        self.widths = [self.clip.embed_dim, *self.clip.image.widths_at(self.depths) * len(self.statistics)]
        self.fitted_classes = self.classes
        pairs = (entry.partition("=") for entry in self.options.DESCRIPTIONS)
        self.descriptions = {name_key(name): text.strip() for name, _, text in pairs}
        self.extractors = {view: self.clip.cached_in_passes(partial(self.describe, view=view)) for view in VIEWS}
        self.register_buffer("domain_number", torch.zeros(()))
        self.register_buffer("text", torch.empty(0))  # saved, so that a prediction needs no text tower
        inputs = sum(self.widths_in(DOMAINS["overhead"]))
        self.register_buffer("mean", torch.zeros(inputs))
        self.register_buffer("deviation", torch.ones(inputs))
        self.register_buffer("whitening", torch.empty(0, 0))
        self.register_buffer("weight", torch.zeros(inputs + 1, len(self.classes)))

    def bind(self, classes: Sequence[str]) -> None:
        name, self.domain = list(DOMAINS.items())[int(self.domain_number)]
        if self.mean.any():  # until it is fitted, the domain is not known
            self.facts["domain"] = name
        if self.descriptions:
            count = sum(name_key(own) in self.descriptions for own in classes)
            self.facts["described"] = f"{count} of {len(classes)} classes"

    @cached_in_eval
    def head(self) -> Head:
        text = self.text if self.text.numel() else self.class_features(self.fitted_classes, self.domain)
        return Head(text, Scaling(self.widths_in(self.domain), self.mean, self.deviation, self.whitening), self.weight)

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
        def ensemble(names: Sequence[str]) -> Tensor:
            return F.normalize(torch.stack([self.text_features(own, names) for own in domain.templates]).sum(0), dim=-1)

        described = [self.descriptions.get(name_key(name), name) for name in classes]
        if described == list(classes):
            return ensemble(classes)
        return F.normalize(ensemble(classes) + ensemble(described), dim=-1)

    def text_features(self, template: str, names: Sequence[str]) -> Tensor:
        return F.normalize(self.clip.text(self.clip.text.fill(template, names)), dim=-1)

    def describe(self, images: Tensor, view: View) -> Tensor:
        """The image feature and each statistic of the patches at each depth, all of unit length, side by side."""
        features, patches = self.clip.image.with_patches(view(images), self.depths)
        groups = [features, *(STATISTICS[name](own) for name in self.statistics for own in patches)]
        return torch.cat([F.normalize(group, dim=-1) for group in groups], dim=-1)

    def groups_of(self, domain: Domain) -> list[int]:
        """The places in `widths` of the parts of a description that this domain uses."""
        used = domain.statistics if self.options.STATISTICS == "by_domain" else self.statistics
        names = [name for name in self.statistics for _ in self.depths]
        return [0, *(place for place, name in enumerate(names, start=1) if name in used)]

    def widths_in(self, domain: Domain) -> list[int]:
        return [self.widths[place] for place in self.groups_of(domain)]

    def used_in(self, domain: Domain, described: Tensor) -> Tensor:
        groups = described.split(self.widths, dim=-1)
        return torch.cat([groups[place] for place in self.groups_of(domain)], dim=-1)

    def described_for_test(self, images: Images, domain: Domain) -> Tensor:
        views = domain.views[: self.options.TEST_VIEWS]
        described = self.used_in(domain, torch.stack([self.extractors[view](images) for view in views]).mean(dim=0))
        return with_bands(described, [images])

    def describe_all(self, data: TrainingData) -> Described:
        whole = data.features(self.extractors[View()], data.train())[0]
        domain = DOMAINS[name := self.domain_of(whole)]
        others = (data.features(self.extractors[view], data.train())[0] for view in domain.views[1:])
        labelled = torch.stack([self.used_in(domain, own) for own in chain([whole], others)])
        labelled = with_bands(labelled, (batch.files for batch in data.train()))
        pool = [self.described_for_test(batch.files, domain) for batch in data.unlabelled()]
        return Described(name, labelled, torch.cat(pool) if pool else None)

    def finish(self, data: TrainingData) -> None:
        name, labelled, unlabelled = data.once(self.describe_all)
        self.text = self.class_features(self.classes, DOMAINS[name])
        head = self.fit_head(labelled, data.labels, self.text, DOMAINS[name], unlabelled)
        (_, self.mean, self.deviation, self.whitening), self.weight = head.scaling, head.weight
        self.domain_number.fill_(list(DOMAINS).index(name))
        self.bind(self.classes)

    def held_out_logits(self, data: TrainingData, held_out: Tensor) -> Tensor:
        _, labelled, unlabelled = data.once(self.describe_all)
        kept = torch.ones_like(data.labels, dtype=torch.bool).index_fill(0, held_out, False)
        head = self.fit_head(labelled[:, kept], data.labels[kept], self.head().text, self.domain, unlabelled)
        described = labelled[: self.options.TEST_VIEWS, held_out].mean(dim=0)
        return self.domain.sharpness * self.scores(head, *head.scaling(described))

    def domain_of(self, described: Tensor) -> str:
        if self.options.DOMAIN != "auto":
            return self.options.DOMAIN
        image = described[:, : self.clip.embed_dim].mean(dim=0)
        return max(DOMAINS, key=lambda name: float((self.signs()[name] @ image).max()))

    def fit_head(
        self, described: Tensor, labels: Tensor, text: Tensor, domain: Domain, unlabelled: Tensor | None = None
    ) -> Head:
        """Fit what the zero-shot score lacks, from the [views, images, description] of the training images.

        The `unlabelled` images are labelled by a first fit and by each other, and then join a second fit.
        """
        views, options = len(described), self.options
        scaling = Scaling.fitted(
            described.flatten(0, 1),
            labels.repeat(views),
            self.widths_in(domain),
            options.STANDARDISE,
            options.BAND_WEIGHT,
        )
        x, image = scaling(described.flatten(0, 1))
        missing = F.one_hot(labels.repeat(views), len(text)) - self.prior(image, text)
        weights = x.new_full([len(x)], 1 / views)
        if options.BALANCE_CLASSES:
            sizes = labels.bincount()
            weights *= (len(labels) / sizes.count_nonzero() / sizes[labels]).repeat(views)
        head = Head(text, scaling, ridge_regression(x, missing, weights, options.RIDGE))
        if unlabelled is None:
            return head
        more, image = scaling(unlabelled)
        scores = refine(self.scores(head, more, image), more, shots=len(labels) // len(text), centres=True)
        guessed = (PSEUDO_LABEL_SHARPNESS * scores / margin(scores)).softmax(dim=-1) - self.prior(image, text)
        rows = (x, more), (missing, guessed), (weights, x.new_full([len(more)], options.UNLABELLED_WEIGHT))
        x, missing, weights = map(torch.cat, rows)
        return Head(text, scaling, ridge_regression(x, missing, weights, options.RIDGE))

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
        domain, text = DOMAINS[name], self.text_of_every_domain()[name][episode.classes]
        views = [VIEWS.index(view) for view in domain.views]
        labels = torch.arange(ways * shots, device=support.device) // shots
        head = self.fit_head(self.used_in(domain, support[:, views]).transpose(0, 1), labels, text, domain)
        queries = self.used_in(domain, episode.queries[:, views[: self.options.TEST_VIEWS]].mean(dim=1))
        return domain.sharpness * self.scores(head, *head.scaling(queries))

    def logits_and_features(self, images: Images) -> tuple[Tensor, Tensor]:
        described = self.described_for_test(images, self.domain)
        self.clip.image.record(described[:, : self.clip.embed_dim])
        x, image = self.head().scaling(described)
        fitted = self.domain.sharpness * self.scores(self.head(), x, image)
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

    @takes_files
    def frozen_features(self, images: Images) -> Tensor:
        return self.extractors[View()](images)[:, : self.clip.embed_dim]


def with_bands(described: Tensor, batches: Iterable[Images]) -> Tensor:
    """[..., images, description] with the statistics of those images' bands, if they have any."""
    found = [own.band_statistics for own in batches if isinstance(own, ImageFiles) and own.band_statistics is not None]
    return torch.cat([described, torch.cat(found).expand(*described.shape[:-1], -1)], dim=-1) if found else described
