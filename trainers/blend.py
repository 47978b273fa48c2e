"""Blend, our recipe: zero-shot CLIP, corrected by a ridge regression on features from several depths of its tower.

It has a closed form, so there are no training steps and nothing to choose on validation images.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F
from yacs.config import CfgNode

from domainclip import precision
from domainclip.data.names import name_key
from domainclip.engine import Episode, Images, Setting, Trainer, TrainingData, cached_in_eval, takes_files
from domainclip.engine.scoring import redivided
from domainclip.errors import require
from domainclip.features import ImageFiles, selected
from domainclip.registry import TRAINERS

from .blend_describer import Describer
from .blend_exits import MOST_IMAGES, Exits, Readings, fitted_limits, staged_scores
from .blend_head import Head, ZeroShot
from .blend_parts import DOMAINS, VIEWS, Domain, Scaling, View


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
        "STANDARDISE": Setting(False, "Divide each of the features by its shrunk standard deviation."),
        "BALANCE_CLASSES": Setting(False, "Give each class the same total weight, however many images it has."),
        "BAND_WEIGHT": Setting(0.0, "The weight of the statistics of an image with more than three bands.", at_least=0),
        "RIDGE": Setting(0.2, "The penalty of the ridge regression.", above=0),
        "COSINE_WEIGHT": Setting(3.0, "The weight of the zero-shot cosines in the first score."),
        "PROBABILITY_WEIGHT": Setting(0.15, "The weight of the zero-shot probabilities in the first score."),
        "UNLABELLED_WEIGHT": Setting(0.5, "The weight of an unlabelled image, where a labelled one has 1.", above=0),
        "TRAIN_VIEWS": Setting(4, "The most views of a training image.", at_least=2, below=5),
        "TEST_VIEWS": Setting(2, "The most views per prediction.", at_least=1, below=3, free_at_test=True),
        "EARLY_EXIT": Setting(
            False,
            "Stop at an earlier depth that is sure of an image, and take the second view only in doubt.",
            free_at_test=True,
        ),
        "PREC": Setting(
            "auto",
            "The precision of the frozen layers. `int8` is `auto` unless the device is an x86 CPU with AVX2.",
            choices=(*precision.CHOICES, "int8"),
            free_at_test=True,
        ),
    }
    recipe = "Blend/vit_b16"
    learns_from_unlabelled = True
    added_buffers = ("text", "deviation", "whitening", "exit_weight", "exit_references", "exit_limits")

    domain_number: Tensor
    text: Tensor
    mean: Tensor
    deviation: Tensor
    whitening: Tensor
    weight: Tensor
    exit_weight: Tensor
    exit_references: Tensor
    exit_limits: Tensor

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
        self.describer = Describer(self.clip, self.options.DEPTHS, self.options.STATISTICS == "by_domain")
        self.fitted_classes = self.classes
        pairs = (entry.partition("=") for entry in self.options.DESCRIPTIONS)
        self.descriptions = {name_key(name): text.strip() for name, _, text in pairs}
        self.register_buffer("domain_number", torch.zeros(()))
        self.register_buffer("text", torch.empty(0))  # saved, so that a prediction needs no text tower
        inputs = sum(self.describer.widths_in(DOMAINS["overhead"]))
        self.register_buffer("mean", torch.zeros(inputs))
        self.register_buffer("deviation", torch.ones(inputs))
        self.register_buffer("whitening", torch.empty(0, 0))
        self.register_buffer("weight", torch.zeros(inputs + 1, len(self.classes)))
        for name in ("exit_weight", "exit_references", "exit_limits"):
            self.register_buffer(name, torch.empty(0))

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
        scaling = Scaling(self.describer.widths_in(self.domain), self.mean, self.deviation, self.whitening)
        return Head(self.zero_shot(text), scaling, self.weight)

    @cached_in_eval
    def exits(self) -> Exits | None:
        if not self.exit_limits.numel():
            return None
        columns = self.describer.early_columns(self.domain, len(self.mean))
        return Exits(columns, self.head().scaling, self.exit_weight, self.exit_references, self.exit_limits)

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

    def described_for_test(self, images: Images, domain: Domain) -> Tensor:
        views = domain.views[: self.options.TEST_VIEWS]
        described = torch.stack([self.describer[view](images) for view in views]).mean(dim=0)
        return with_bands(self.describer.used_in(domain, described), [images])

    def describe_all(self, data: TrainingData) -> Described:
        whole = data.features(self.describer[View()], data.train())[0]
        domain = DOMAINS[name := self.domain_of(whole)]

        @takes_files
        def in_other_views(images: Images) -> Tensor:
            views = [self.describer[view](images) for view in domain.views[1 : self.options.TRAIN_VIEWS]]
            return self.describer.used_in(domain, torch.stack(views, dim=1))

        others = data.features(in_other_views, data.train())[0].transpose(0, 1)
        labelled = torch.cat([self.describer.used_in(domain, whole)[None], others])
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
        can_stop_early = self.clip.image.standard and any(depth < 12 for depth in self.options.DEPTHS)
        if self.options.EARLY_EXIT and can_stop_early and data.folds():
            self.exit_limits = fitted_limits(self.try_exits(data))
            exits = self.fit_exits(head, labelled, data.labels)
            self.exit_weight, self.exit_references = exits.weight, exits.references

    def try_exits(self, data: TrainingData) -> list[tuple[Readings, Tensor]]:
        """For some folds of a cross-validation, what the exits and the whole tower make of the held-out images."""
        labelled, trials = data.once(self.describe_all).labelled, list[tuple[Readings, Tensor]]()
        for fold in data.folds():
            if sum(len(final) for _, final in trials) < MOST_IMAGES:
                head, *kept = self.fitted_without(data, data.labels.new_tensor(fold.held_out))
                views = labelled[: self.options.TEST_VIEWS, fold.scored]
                trials.append((self.fit_exits(head, *kept).read(views[0]), head(views.mean(dim=0))))
        return trials

    def held_out_logits(self, data: TrainingData, held_out: Tensor) -> Tensor:
        head, *kept = self.fitted_without(data, held_out)
        views = data.once(self.describe_all).labelled[: self.options.TEST_VIEWS, held_out]
        if not self.options.EARLY_EXIT:
            return self.domain.sharpness * head(views.mean(dim=0))
        exits = self.fit_exits(head, *kept) if self.exits() else None
        return self.domain.sharpness * staged_scores(head, exits, views[0], lambda _: views[-1])[0]

    def fitted_without(self, data: TrainingData, held_out: Tensor) -> tuple[Head, Tensor, Tensor]:
        """A head for the other training images, with their descriptions and labels."""
        _, labelled, unlabelled = data.once(self.describe_all)
        kept = torch.ones_like(data.labels, dtype=torch.bool).index_fill(0, held_out, False)
        labelled, labels = labelled[:, kept], data.labels[kept]
        return self.fit_head(labelled, labels, self.head().zero_shot.text, self.domain, unlabelled), labelled, labels

    def domain_of(self, described: Tensor) -> str:
        if self.options.DOMAIN != "auto":
            return self.options.DOMAIN
        image = described[:, : self.clip.embed_dim].mean(dim=0)
        return max(DOMAINS, key=lambda name: float((self.signs()[name] @ image).max()))

    def fit_head(
        self, described: Tensor, labels: Tensor, text: Tensor, domain: Domain, unlabelled: Tensor | None = None
    ) -> Head:
        widths = self.describer.widths_in(domain)
        return Head.fitted(self.options, self.zero_shot(text), widths, described, labels, unlabelled)

    def fit_exits(self, head: Head, described: Tensor, labels: Tensor) -> Exits:
        columns = self.describer.early_columns(self.domain, described.shape[-1])
        return Exits.fitted(self.options, head, columns, described, labels, self.exit_limits)

    def zero_shot(self, text: Tensor) -> ZeroShot:
        return ZeroShot(text, self.clip.logit_scale, self.options.COSINE_WEIGHT, self.options.PROBABILITY_WEIGHT)

    def staged_logits(self, images: Images) -> Tensor:
        def used(described: Tensor) -> Tensor:
            return with_bands(self.describer.used_in(self.domain, described), [images])

        def second_view(chosen: Tensor) -> Tensor:
            describe = self.describer[self.domain.views[1]]
            if torch.compiler.is_exporting():
                return used(describe(images))
            return used(first.index_put((chosen,), describe(selected(images, chosen))))

        if (exits := self.exits()) and self.classes == self.fitted_classes:  # other classes need the image feature
            first = self.describer.as_far_as_needed(images, suffices=lambda so_far: exits(used(so_far))[1])
        else:
            first = self.describer[View()](images)
        has_second_view = self.options.TEST_VIEWS > 1
        scores, has_left = staged_scores(self.head(), exits, used(first), second_view if has_second_view else None)
        self.clip.image.record(torch.where(has_left[:, None], 0, first[:, : self.clip.embed_dim]))
        return self.asked_logits(scores, first)

    def embed(self, images: Tensor) -> Tensor:
        """[images, views, description]. Which views an episode uses depends on the domain of its support images."""
        return torch.stack([self.describer[view](images) for view in VIEWS], dim=1)

    def episode_logits(self, episode: Episode) -> Tensor:
        support, (ways, shots) = episode.support.flatten(0, 1), episode.support.shape[:2]
        name = self.domain_of(support[:, VIEWS.index(View())])
        domain, text = DOMAINS[name], self.text_of_every_domain()[name][episode.classes]
        views = [VIEWS.index(view) for view in domain.views[: self.options.TRAIN_VIEWS]]
        labels = torch.arange(ways * shots, device=support.device) // shots
        head = self.fit_head(self.describer.used_in(domain, support[:, views]).transpose(0, 1), labels, text, domain)
        queries = self.describer.used_in(domain, episode.queries[:, views[: self.options.TEST_VIEWS]].mean(dim=1))
        return domain.sharpness * head(queries)

    def logits_and_features(self, images: Images) -> tuple[Tensor, Tensor]:
        described = self.described_for_test(images, self.domain)
        self.clip.image.record(described[:, : self.clip.embed_dim])
        return self.asked_logits(self.head()(described), described), self.head().scaling(described)[0]

    def asked_logits(self, scores: Tensor, described: Tensor) -> Tensor:
        """The logits of the present classes, from the scores of the fitted ones."""
        fitted = self.domain.sharpness * scores
        if self.classes == self.fitted_classes:
            return fitted
        # Zero-shot scores set the total probability of the fitted classes; the regression divides it among them.
        image = described[:, : self.clip.embed_dim] - self.mean[: self.clip.embed_dim]
        logits = self.clip.logit_scale * image @ self.asked_text().T
        known = [at for at, name in enumerate(self.classes) if name in self.fitted_classes]
        return redivided(logits, known, fitted[:, [self.fitted_classes.index(self.classes[at]) for at in known]])

    @takes_files
    def logits(self, images: Images) -> Tensor:
        return self.staged_logits(images) if self.options.EARLY_EXIT else self.logits_and_features(images)[0]

    @takes_files
    def frozen_features(self, images: Images) -> Tensor:
        return self.describer[View()](images)[:, : self.clip.embed_dim]


def with_bands(described: Tensor, batches: Iterable[Images]) -> Tensor:
    """[..., images, description] with the statistics of those images' bands, if they have any."""
    found = [own.band_statistics for own in batches if isinstance(own, ImageFiles) and own.band_statistics is not None]
    return torch.cat([described, torch.cat(found).expand(*described.shape[:-1], -1)], dim=-1) if found else described
