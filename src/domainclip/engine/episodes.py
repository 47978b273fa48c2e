"""N-way K-shot episodes, on classes that are disjoint between training, validation and test."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor
from yacs.config import CfgNode

from domainclip.data.batches import Batch, Plan
from domainclip.data.images import ImageReader
from domainclip.data.splits import Sample, Split
from domainclip.engine.evaluation import Evaluation
from domainclip.engine.learner import Families, Learner
from domainclip.engine.scoring import require_no_nan
from domainclip.engine.trainer import Episode, Trainer
from domainclip.errors import require
from domainclip.progress import progress
from domainclip.randomness import derive_seed, permutation


class EpisodicLearner(Learner):
    """Each step trains on one episode, whose batch holds the support images and then the queries, both by class."""

    def __init__(
        self, cfg: CfgNode, trainer: Trainer, split: Split, reader: ImageReader, families: Families | None = None
    ) -> None:
        super().__init__(cfg, trainer, split, reader, families)
        self._ways, self._shots = cfg.EPISODES.WAYS, cfg.DATASET.NUM_SHOTS
        require(self._shots >= 1, "Episodes need DATASET.NUM_SHOTS, the support images of each class.")
        require(not cfg.TRAIN.CUDA_GRAPH, "TRAIN.CUDA_GRAPH cannot replay episodes, whose classes change.")
        require(trainer.scores_unseen_classes, f"{cfg.TRAINER.NAME} cannot score unseen classes, as episodes ask.")
        require(
            type(trainer).episode_logits is not Trainer.episode_logits or not trainer.state_dict(),
            f"{cfg.TRAINER.NAME} has no way to use an episode's support images, so its accuracy would not be a "
            f"{self._shots}-shot figure. Choose a trainer that defines `episode_logits`, or zero-shot CLIP.",
        )
        self._draw(self._by_class(split.test), cfg.EPISODES.QUERIES)  # fail now, not after the training

    @property
    def steps_per_epoch(self) -> int:
        return self.cfg.EPISODES.PER_EPOCH

    def shots(self) -> list[int]:
        return [self._shots] * self._ways

    def prepare(self) -> None:
        """Do nothing, because every episode has its own support images."""

    def finish(self) -> None:
        """Do nothing, because the training classes are never evaluated."""

    def _plans(self, epoch: int) -> list[Plan]:
        members, queries = self._by_class(self.split.train), self.cfg.EPISODES.TRAIN_QUERIES
        return [
            Plan(self._draw(members, queries, epoch, step), derive_seed(self.cfg.SEED, "augment", epoch, step))
            for step in range(self.steps_per_epoch)
        ]

    def _loss(self, batch: Batch) -> Tensor | Mapping[str, Tensor]:
        supports = self._ways * self._shots
        with torch.no_grad():
            support = self.trainer.embed(batch.images[:supports])
        episode = self._episode(batch.labels.tolist(), support, self.trainer.embed(batch.images[supports:]))
        labels = torch.arange(len(episode.queries), device=support.device) // self.cfg.EPISODES.TRAIN_QUERIES
        return self.trainer.episode_loss(episode, labels)

    def _after_step(self, batch: Batch) -> None:
        """Do nothing, because `Trainer.after_step` expects a batch of all classes and not an episode."""

    def _evaluate(self, part: str, samples: Sequence[Sample]) -> Evaluation:
        # An image is in many episodes, but is encoded once.
        embedded = torch.cat([self.trainer.embed(batch.images) for batch in self._with_progress(samples)])
        members, supports, options = self._by_class(samples), self._ways * self._shots, self.cfg.EPISODES
        count = options.VAL if part == "val" else options.TEST
        queries, logits = [], torch.full((count, self._ways * options.QUERIES, len(self.split.classes)), -torch.inf)
        for number in progress(range(count), "Evaluating", "episodes"):
            drawn = self._draw(members, options.QUERIES, "evaluate", number)
            labels, asked = [samples[index].label for index in drawn], [samples[index] for index in drawn[supports:]]
            episode = self._episode(labels, embedded[drawn[:supports]], embedded[drawn[supports:]])
            logits[number][:, episode.classes] = self.trainer.episode_logits(episode).float().cpu()
            require_no_nan(logits[number], [query.path for query in asked])
            queries += asked
        right = logits.argmax(dim=-1).flatten() == torch.tensor([query.label for query in queries])
        interval = 1.96 * float(100 * right.view(count, -1).double().mean(dim=1).std()) / math.sqrt(count)
        protocol = {"ways": self._ways, "episodes": count, "interval_95": interval}
        return Evaluation(self.split, queries, logits.flatten(0, 1), protocol)

    def _episode(self, labels: list[int], support: Tensor, queries: Tensor) -> Episode:
        return Episode(labels[: len(support) : self._shots], support.unflatten(0, (self._ways, -1)), queries)

    def _by_class(self, samples: Sequence[Sample]) -> dict[int, list[int]]:
        members = defaultdict(list)
        for index, sample in enumerate(samples):
            members[sample.label].append(index)
        return members

    def _draw(self, members: dict[int, list[int]], queries: int, *purpose: object) -> list[int]:
        classes, needed = sorted(members), self._shots + queries
        require(
            len(classes) >= self._ways,
            f"EPISODES.WAYS is {self._ways}, but a part has {len(classes)} classes.",
        )
        small = [self.split.labels[label] for label in classes if len(members[label]) < needed]
        require(
            not small,
            f"An episode takes {needed} images of a class, more than there are of: {', '.join(small)}.",
        )
        chosen = []
        for place in permutation(len(classes), self.cfg.SEED, "classes", *purpose)[: self._ways]:
            pool = members[classes[place]]
            chosen.append([pool[at] for at in permutation(len(pool), self.cfg.SEED, place, *purpose)[:needed]])
        support = [index for own in chosen for index in own[: self._shots]]
        return support + [index for own in chosen for index in own[self._shots :]]
