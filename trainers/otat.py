"""OTAT, optimal transport adapter tuning (arXiv:2503.14938). docs/departures.md says how open points are read."""

from collections.abc import Mapping, Sequence
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from yacs.config import CfgNode

from domainclip.clip import Branches, Sentences
from domainclip.clip.block import Branch
from domainclip.engine import Batch, Episode, Setting, Trainer, TrainingData, cached_in_eval
from domainclip.errors import require
from domainclip.registry import TRAINERS

from .otat_parts import (
    COSTS,
    Adapter,
    CrossModalAttention,
    Prototypes,
    Support,
    alignment,
    bank_layout,
    eaw_loss,
    paid_costs,
    transport_distances,
)


@TRAINERS.register
class OTAT(Trainer):
    defaults = {
        "TEMPLATE": Setting("a photo of a {}.", "The prompt."),
        "OT_LOSS": Setting(True, "Use the optimal transport loss (Table 3)."),
        "OTA_STRUCTURE": Setting(True, "Use cross-modal attention in place of the text MLPs' adapters (Table 3)."),
        "EAW_LOSS": Setting(True, "Use the entropy-aware weighted loss (Table 3)."),
        "COST": Setting("cosine", "The transport cost between unit-length tokens (Table 4).", choices=COSTS),
        "XI": Setting(1.0, "The weight of the transport loss (Table 5)."),
        "NU": Setting(0.08, "The weight of the entropy-aware loss (Table 6)."),
        "ZETA": Setting(0.1, "The weight of the entropy within that loss (Table 7)."),
        "IMAGE_ADAPTERS": Setting(-1, "How many of the last image blocks have adapters; -1 is all (Figure 7)."),
        "TEXT_ADAPTERS": Setting(-1, "How many of the last text blocks have adapters; -1 is all (Figure 7)."),
        "ATTENTION_FROM": Setting(7, "The first block with cross-modal attention, counted from 1."),
        "ADAPTER_WIDTH": Setting(8, "The width of an adapter's bottleneck.", above=0),
        "ALPHA": Setting(1.0, "The scale of an adapter's output."),
        "LAMBDA": Setting(10.0, "The inverse of Sinkhorn's entropy weight.", above=0),
        # The paper leaves the rest open.
        "GAMMA": Setting(0.1, "The weight of cross-modal attention."),
        "SUPPORT_SCALE": Setting(1.0, "The length of the patch tokens that cross-modal attention reads."),
        "OT_TAU_FACTOR": Setting(1.0, "The temperature of the transport logits, as a multiple of CLIP's.", above=0),
        "ADAPTER_DROPOUT": Setting(0.0, "The dropout rate in an adapter's bottleneck.", at_least=0, below=1),
        "SHARED_ADAPTERS": Setting(False, "Use one adapter for both branches of an image block."),
        "PROTOTYPE_WEIGHT": Setting(
            0.0, "The weight per shot of an image's cosine with the support prototypes in a prediction.", at_least=0
        ),
        "PREDICTION": Setting("sum", "The logits that predict.", choices=("sum", "cosine", "ot"), free_at_test=True),
    }
    recipe = "OTAT/vit_b16_ep50"
    added_buffers = ("supported_prototypes",)

    bank: Tensor
    supported_prototypes: Tensor
    supported_text: Tensor

    @classmethod
    def settle(cls, cfg: CfgNode) -> None:
        options = cfg.TRAINER.OTAT
        require(options.OT_LOSS or options.PREDICTION != "ot", "TRAINER.OTAT.PREDICTION ot needs OT_LOSS.")
        require(
            not cfg.EPISODES.WAYS or options.OTA_STRUCTURE or options.PROTOTYPE_WEIGHT,
            "Without OTA_STRUCTURE, OTAT needs a PROTOTYPE_WEIGHT above 0 to use an episode's support images.",
        )

    def build(self) -> None:
        options, image, text = self.options, self.clip.image, self.clip.text
        self.image_attention = self.adapters("IMAGE_ADAPTERS", image.depth, image.width)  # eq. 4
        self.image_mlp = None if options.SHARED_ADAPTERS else self.adapters("IMAGE_ADAPTERS", image.depth, image.width)
        self.text_attention = self.adapters("TEXT_ADAPTERS", text.depth, text.width)  # eqs. 5, 6
        self.text_mlp, self.cross_modal = nn.ModuleDict(), nn.ModuleDict()
        if options.OTA_STRUCTURE:
            first = options.ATTENTION_FROM
            require(1 <= first <= text.depth, f"ATTENTION_FROM is {first}, but must be 1 to {text.depth}.")
            for block in range(first - 1, text.depth):
                self.cross_modal[str(block)] = CrossModalAttention(
                    text.width, self.clip.embed_dim, options.GAMMA, options.SUPPORT_SCALE
                )
        else:
            self.text_mlp = self.adapters("TEXT_ADAPTERS", text.depth, text.width)
        self.prototypes = Prototypes(len(self.classes), self.clip.embed_dim)
        self.supported_classes = self.classes
        # The bank holds the patch tokens of every training image. It is too large to save, so the model keeps
        # the text tokens that result from it.
        self.register_buffer("bank", torch.empty(0), persistent=False)
        self.register_buffer("supported_text", torch.empty(0))
        self.register_buffer("supported_prototypes", torch.empty(0))

    def adapters(self, key: str, depth: int, width: int) -> nn.ModuleDict:
        options = self.options
        count = depth if options[key] == -1 else options[key]
        require(0 <= count <= depth, f"{key} is {count}, but must be 0 to {depth}, or -1 for every block.")
        settings = width, options.ADAPTER_WIDTH, options.ALPHA, options.ADAPTER_DROPOUT
        return nn.ModuleDict({str(block): Adapter(*settings) for block in range(depth - count, depth)})

    def bind(self, classes: Sequence[str]) -> None:
        self.sentences = self.clip.text.fill(self.options.TEMPLATE, classes)
        self.facts["support"] = bool(self.cross_modal) and classes == self.supported_classes

    def embed(self, images: Tensor) -> Tensor:
        """The class token and the patch tokens, of unit length."""
        branches = by_block(self.clip.image.depth, self.image_attention, self.image_mlp or self.image_attention)
        return F.normalize(self.clip.image.tokens(images, branches=branches), dim=-1)

    def text_tokens(self, sentences: Sentences, support: Support | None) -> Tensor:
        cross = {block: partial(layer, support) for block, layer in self.cross_modal.items() if support}
        branches = by_block(self.clip.text.depth, self.text_attention, self.text_mlp, cross)
        return F.normalize(self.clip.text.tokens(sentences, branches=branches), dim=-1)

    def prepare(self, data: TrainingData) -> None:
        if self.cross_modal:
            self.places, self.shares = bank_layout(data.labels, len(self.classes))
            self.bank = self.encode_bank(data)

    def encode_bank(self, data: TrainingData) -> Tensor:
        bank = None
        for batch in data.train():
            patches = self.embed(batch.images)[:, 1:].to(self.clip.precision.dtype)
            if bank is None:
                bank = patches.new_zeros(*self.shares.shape, *patches.shape[1:])
            bank[batch.labels, self.places[batch.indices]] = patches
        assert bank is not None
        return bank

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        image = self.embed(batch.images)
        self.latest_patches = image[:, 1:].detach()
        text = self.text_tokens(self.sentences, Support(self.bank, self.shares) if self.cross_modal else None)
        terms = self.loss_terms(image, text, self.sentences, batch.labels, slice(None))
        return {**terms, "mnn": alignment(image[:, 0], end_tokens(text, self.sentences)[batch.labels])}

    def after_step(self, batch: Batch) -> None:
        # The bank changes after the step. Text that attended to the view being classified would learn a shortcut.
        if self.cross_modal:
            self.bank[batch.labels, self.places[batch.indices]] = self.latest_patches.to(self.bank.dtype)

    def finish(self, data: TrainingData) -> None:
        if self.cross_modal:
            self.supported_text = self.text_tokens(self.sentences, Support(self.encode_bank(data), self.shares))
        if self.options.PROTOTYPE_WEIGHT:
            features, labels = data.features(self.image_features, data.train())
            members = F.one_hot(labels, len(self.classes)).float()
            # Their length is the smallest class's number of shots, so that no class gains from its size.
            self.supported_prototypes = members.sum(dim=0).min() * F.normalize(members.T @ features, dim=-1)  # eq. 23

    @cached_in_eval
    def test_text(self) -> Tensor:
        if self.facts["support"] and self.supported_text.numel():
            return self.supported_text
        return self.text_tokens(self.sentences, support=None)

    def logits(self, images: Tensor) -> Tensor:
        image = self.embed(images)
        logits = self.predict(image, self.test_text(), self.sentences)
        if self.supported_prototypes.numel() and self.classes == self.supported_classes:
            return logits + self.likeness(image, self.supported_prototypes)
        return logits

    def likeness(self, image: Tensor, prototypes: Tensor) -> Tensor:
        """The logits of the support prototypes, whose length is the number of shots."""
        return self.options.PROTOTYPE_WEIGHT * self.clip.logit_scale * image[:, 0] @ prototypes.T

    def image_features(self, images: Tensor) -> Tensor:
        """The adapted class token, which Figure 4 draws."""
        return self.embed(images)[:, 0]

    def patch_closeness(self, images: Tensor, label: int) -> Tensor:
        """1 minus each patch's part of the transport distance to one class, [images, patches], for Figure 6."""
        text, lengths = self.test_text()[label, None], self.sentences.lengths[label, None]
        return 1 - paid_costs(self.embed(images)[:, 1:], text, lengths, self.options.COST, self.options.LAMBDA).sum(
            (1, 2)
        )

    def episode_text(self, episode: Episode) -> tuple[Tensor, Sentences]:
        sentences = self.clip.text.fill(self.options.TEMPLATE, [self.classes[index] for index in episode.classes])
        patches = episode.support[:, :, 1:].to(self.clip.precision.dtype)
        shares = patches.new_full(patches.shape[:2], 1 / patches.shape[1], dtype=torch.float32)
        return self.text_tokens(sentences, Support(patches, shares)), sentences

    def episode_logits(self, episode: Episode) -> Tensor:
        prototypes = episode.support.shape[1] * F.normalize(episode.support[:, :, 0].mean(dim=1), dim=-1)  # eq. 23
        return self.predict(episode.queries, *self.episode_text(episode)) + self.likeness(episode.queries, prototypes)

    def episode_loss(self, episode: Episode, labels: Tensor) -> dict[str, Tensor]:
        return self.loss_terms(episode.queries, *self.episode_text(episode), labels, episode.classes)

    def cosine_logits(self, features: Tensor, text: Tensor, sentences: Sentences) -> Tensor:
        return self.clip.logits(features, end_tokens(text, sentences))

    def transport_logits(self, image: Tensor, text: Tensor, sentences: Sentences) -> Tensor:
        # An image's problems take about as much memory as this many tokens in a tower.
        parts = image[:, 1:].split(self.clip.precision.items_per_pass(text.shape[0] * text.shape[1] // 2))
        settings = sentences.lengths, self.options.COST, self.options.LAMBDA
        distances = torch.cat([transport_distances(patches, text, *settings) for patches in parts])
        return self.clip.logit_scale / self.options.OT_TAU_FACTOR * (1 - distances)  # eq. 21

    def predict(self, image: Tensor, text: Tensor, sentences: Sentences) -> Tensor:
        cosine = self.cosine_logits(image[:, 0], text, sentences)
        if not self.options.OT_LOSS or self.options.PREDICTION == "cosine":
            return cosine
        transport = self.transport_logits(image, text, sentences)
        return transport if self.options.PREDICTION == "ot" else cosine + transport

    def loss_terms(
        self, image: Tensor, text: Tensor, sentences: Sentences, labels: Tensor, classes: slice | list[int]
    ) -> dict[str, Tensor]:
        options = self.options
        terms = {"cos": F.cross_entropy(self.cosine_logits(image[:, 0], text, sentences), labels)}  # eq. 29
        if options.OT_LOSS:
            terms["ota"] = F.cross_entropy(self.transport_logits(image, text, sentences), labels)  # eq. 22
        if options.EAW_LOSS:
            prototypes = self.prototypes.update(image[:, 0], labels, classes)
            terms["eaw"] = eaw_loss(self.cosine_logits(prototypes, text, sentences), options.ZETA)
        total = terms["cos"] + options.XI * terms.get("ota", 0) + options.NU * terms.get("eaw", 0)  # eq. 30
        return {"loss": total, **terms}


def end_tokens(text: Tensor, sentences: Sentences) -> Tensor:
    return text.take_along_dim(sentences.lengths[:, None, None] - 1, dim=1)[:, 0]


def by_block(depth: int, *layers: nn.ModuleDict | Mapping[str, Branch]) -> list[Branches]:
    """`layers` are keyed by block number, and come in the order of the fields of `Branches`."""
    kinds: list[dict[str, Branch]] = [{block: kind[block] for block in kind} for kind in layers]
    return [Branches(*(kind.get(str(block)) for kind in kinds)) for block in range(depth)]
