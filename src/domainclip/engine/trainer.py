"""The base class of every method."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import wraps
from typing import Any, ClassVar, NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from yacs.config import CfgNode

from domainclip import precision
from domainclip.clip import Clip
from domainclip.clip.named import note_on_seen_data
from domainclip.data.batches import Batch, Batches, FileBatch
from domainclip.data.folds import Fold
from domainclip.data.splits import Split
from domainclip.engine.code_digest import code_digest
from domainclip.errors import require
from domainclip.features import Extractor, Images, argument_for, takes_files
from domainclip.progress import progress
from domainclip.setting import Setting
from domainclip.tensors import load_strictly

PRECISION = Setting("auto", "The precision of the frozen layers.", choices=precision.CHOICES, free_at_test=True)


class Episode(NamedTuple):
    classes: list[int]  # indices into `Trainer.classes`
    support: Tensor  # [ways, shots, ...], from `Trainer.embed`
    queries: Tensor  # [queries, ...], likewise


class Progress(NamedTuple):
    """Where a run stands. Steps and epochs are counted from 0."""

    step: int
    steps: int
    epoch: int
    epochs: int
    restart: int  # the step of `OPTIM.RESTART_AT`, or `steps` if the schedule does not start again
    ends_epoch: bool  # whether this step is the last of its epoch


class TrainingData:
    """The images that a method may learn from. The test images are not among them."""

    def __init__(self, split: Split, batches: Batches, device: torch.device, folds: Callable[[], list[Fold]]) -> None:
        self._train, self._val, self._batches = split.train, split.val, batches
        self._unlabelled = split.unlabelled
        self.labels = torch.tensor([sample.label for sample in split.train], device=device)
        self.folds = folds
        """Gives the folds of a cross-validation, none of which divides a patient, a scene or near-copies."""
        self.has_ended = False
        """In `finish`, whether the last step has been taken."""
        self._computed: dict[object, Any] = {}

    def once[Result](self, compute: Callable[[TrainingData], Result]) -> Result:
        """The result of `compute(self)`, which is kept in memory for as long as the run lasts."""
        if compute not in self._computed:
            self._computed[compute] = compute(self)
        return self._computed[compute]

    def train(self, augmented: bool = False) -> Iterator[FileBatch]:
        """Every training image once, in the order of `labels`. Each augmented pass is a new draw."""
        return self._batches.in_order(self._train, int(torch.randint(2**31, ())) if augmented else None)

    def view(self, number: int) -> Iterator[FileBatch]:
        """Every training image in a fixed augmentation, chosen by `number`, whose features can be cached."""
        return self._batches.in_order(self._train, view=number)

    def val(self) -> Iterator[FileBatch]:
        """Every validation image once."""
        require(self._val, "This method chooses on validation images, and the split has none.")
        return self._batches.in_order(self._val)

    def unlabelled(self) -> Iterable[FileBatch]:
        """Every image of `fit --unlabelled` once. Their labels are -1."""
        batches = self._batches.in_order(self._unlabelled)
        return progress(batches, "Encoding unlabelled images", "batches") if self._unlabelled else ()

    @staticmethod
    def features(extract: Extractor, batches: Iterable[FileBatch]) -> tuple[Tensor, Tensor]:
        """The features of all the batches' images, and their labels."""
        pairs = (
            (extract(argument_for(extract, batch.files)), batch.labels)
            for batch in progress(batches, "Encoding", "batches")
        )
        features, labels = zip(*pairs, strict=True)
        return torch.cat(features), torch.cat(labels)


class Trainer(nn.Module):
    """A method: its settings, its parameters, and a few hooks. `bind` and `logits` are enough for most.

    Parameters are trained. Parameters and buffers are saved in the model, except for buffers registered with
    `persistent=False`, which are kept only to resume. All are moved to the device after `build`.
    """

    defaults: ClassVar[Mapping[str, object]] = {}
    """The keys under `TRAINER.<CLASS NAME>`, each with a `Setting` or just its default.

    They appear in `self.options`, together with those of the base classes.
    """
    recipe: ClassVar[str] = "CoOp/vit_b16_ep50"
    """The config file to use when the command names none."""
    free_at_test: ClassVar[tuple[str, ...]] = ()
    """Keys with a plain default that an evaluation may change. A `Setting` says this by itself."""
    revision: ClassVar[int] = 0
    """Raised by one whenever a change to a shipped trainer alters its results, so that older runs count as stale."""
    added_buffers: ClassVar[tuple[str, ...]] = ()
    """Buffers that models saved by an earlier version lack. They then keep the value that `build` gave them."""
    scores_unseen_classes = True
    chooses_on_validation: ClassVar[bool] = False
    learns_from_unlabelled: ClassVar[bool] = False
    tunes_backbone: ClassVar[bool] = False
    """If True, `clip.model` keeps float32 weights with gradients, and `build` may assign it to an attribute."""

    source_digest: ClassVar[str] = ""
    """For a user's trainer, a digest of its source when the class was created."""

    def __init_subclass__(cls, **named: Any) -> None:
        super().__init_subclass__(**named)
        cls.source_digest = code_digest(cls)

    def __init__(self, cfg: CfgNode, clip: Clip, classes: Sequence[str]) -> None:
        super().__init__()
        self.cfg = cfg
        self.clip = clip
        self.options = self.options_in(cfg)
        self.classes = _spaced(classes)
        self.frozen = {"backbone": clip.fingerprint}
        """Digests of the frozen weights, by role. A saved model opens only on the same ones."""
        self.facts: dict[str, object] = {}
        """What `results.json` says about this method."""
        self.notes: list[str] = [note] if (note := note_on_seen_data(clip.name, cfg.DATASET.NAME)) else []
        """Sentences that the log prints at the start and again beside the result."""
        self._cache: dict[str, Any] = {}
        self.build()
        self.to(clip.precision.device)
        self.bind(self.classes)

    @classmethod
    def settle(cls, cfg: CfgNode) -> None:
        """Resolve and check settings before anything is downloaded or loaded."""

    @classmethod
    def require_files(cls, cfg: CfgNode) -> None:
        """Fail early for a file that the user has to provide."""

    @classmethod
    def uses_other_bands(cls, cfg: CfgNode) -> bool:
        """Whether the method reads `ImageFiles.band_statistics`, which are then computed."""
        return False

    def build(self) -> None:
        """Create the parameters."""

    def bind(self, classes: Sequence[str]) -> None:
        """Get ready to score these classes. A trained model is bound again to move to other classes."""

    def logits(self, images: Tensor) -> Tensor:
        """The logits of a batch of normalised images, [batch, classes]."""
        raise NotImplementedError

    def logits_and_embedding(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The logits, and the image tower's features, by which a model tells whether an image is familiar.

        The default takes the features that `logits` computed on its way, so that the tower runs once. A method
        that recognises an image before the tower's end gives zeros for it, and otherwise its `frozen_features`.
        """
        with self.clip.image.recording() as computed:
            logits = self.logits(images)
        own = next((features for features in computed if len(features) == len(logits)), None)
        return logits, self.clip.image(images) if own is None else own

    def logits_and_features(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The logits, and image features in which transductive prediction compares images by their cosine."""
        return self.logits_and_embedding(images)

    @takes_files
    def frozen_features(self, images: Images) -> Tensor:
        """The backbone's own features, of any length. A method that has them cached can spare `fit` a pass."""
        return self.clip.image(images)

    def held_out_logits(self, data: TrainingData, held_out: Tensor) -> Tensor:
        """The logits of the training images at the places `held_out`, under a model that is fitted to the others.

        `fit` cross-validates a method that defines this, and holds out no images. The model must stay as it is.
        """
        raise NotImplementedError

    @classmethod
    def cross_validates(cls) -> bool:
        return cls.held_out_logits is not Trainer.held_out_logits

    def prepare(self, data: TrainingData) -> None:
        """Called in eval mode without gradients, before the first step."""

    def before_step(self, progress: Progress) -> None:
        """Called without gradients before each step, also before the first one of a resumed run."""

    def loss(self, batch: Batch) -> Tensor | Mapping[str, Tensor]:
        """The loss, or named terms to log, of which "loss" is minimised."""
        return F.cross_entropy(self.logits(batch.images), batch.labels)

    def before_replay(self, batch: Batch) -> None:
        """With TRAIN.CUDA_GRAPH, compute here what a graph cannot hold, into tensors that `loss` then only reads."""

    def after_step(self, batch: Batch) -> None:
        """Called without gradients after each update."""

    def finish(self, data: TrainingData) -> None:
        """Called in eval mode without gradients, before the model is evaluated or saved.

        Unless `data.has_ended`, training goes on afterwards.
        """

    def embed(self, images: Tensor) -> Tensor:
        """Encode images for episodes. The default gives their logits, which suits only a method that learns nothing."""
        return self.logits(images)

    def episode_logits(self, episode: Episode) -> Tensor:
        """The logits of an episode's queries, [queries, ways]."""
        return episode.queries[:, episode.classes]

    def episode_loss(self, episode: Episode, labels: Tensor) -> Tensor | Mapping[str, Tensor]:
        return F.cross_entropy(self.episode_logits(episode), labels)

    def use_classes(self, classes: Sequence[str]) -> None:
        if _spaced(classes) == self.classes:
            return
        require(
            self.scores_unseen_classes,
            f"This {type(self).__name__} model has parameters for each class that it was trained on, "
            f"so it cannot score other classes. Its classes are: {', '.join(self.classes)}.",
        )
        self.classes = _spaced(classes)
        self._rebind()

    def load_values(self, values: Mapping[str, Tensor], source: str) -> None:
        """Load saved tensors. Buffers and empty parameters take the saved shape, which may depend on the data."""
        values = {**{name: self.get_buffer(name) for name in self.added_buffers}, **values}
        saved_in_model = self.state_dict().keys()
        for name, buffer in self.named_buffers():
            if name in values:
                buffer.data = (values[name] if name in saved_in_model else values.pop(name)).to(
                    buffer.device, copy=True
                )
        for name, parameter in self.named_parameters():
            if name in values and not parameter.numel():
                parameter.data = parameter.new_empty(values[name].shape)
        load_strictly(self, values, f"{source} does not fit {type(self).__name__} with these settings")
        self._rebind()

    def _rebind(self) -> None:
        self._cache.clear()
        self.bind(self.classes)

    def train(self, mode: bool = True) -> Self:
        self._cache.clear()
        return super().train(mode)

    @classmethod
    def settings(cls) -> dict[str, Setting]:
        """The declaration of each of this trainer's keys, by its full name."""
        declared = {}
        for owner in cls._lineage():
            for name, given in {"PREC": PRECISION, **vars(owner).get("defaults", {})}.items():
                plain = replace(PRECISION, default=given) if name == "PREC" else Setting(given)
                setting = given if isinstance(given, Setting) else plain
                is_free = setting.free_at_test or name in cls.free_at_test
                declared[f"TRAINER.{owner.__name__.upper()}.{name}"] = replace(setting, free_at_test=is_free)
        return declared

    @classmethod
    def encoder_key(cls) -> str:
        """The key that names this trainer's domain encoder, or "" if it has none."""
        return next((key for key, setting in cls.settings().items() if setting.names_encoder), "")

    @classmethod
    def options_in(cls, cfg: CfgNode) -> CfgNode:
        options = CfgNode({"PREC": "auto"})
        for name in (owner.__name__.upper() for owner in cls._lineage()):
            section = dict(cfg.TRAINER[name])
            if section["PREC"] == "auto":
                del section["PREC"]  # so that a base class's precision applies
            options.update(section)
        return options

    @classmethod
    def _lineage(cls) -> list[type[Trainer]]:
        """The classes whose settings apply to this trainer, base classes first."""
        bases = [base for base in cls.__mro__[1:] if issubclass(base, Trainer) and vars(base).get("defaults")]
        return [*reversed(bases), cls]


def cached_in_eval[Method: Trainer, Result](method: Callable[[Method], Result]) -> Callable[[Method], Result]:
    """Compute a method's result once per evaluation. Use it for what depends on no image, such as text features."""

    @wraps(method)
    def cached(self: Method) -> Result:
        if self.training or torch.is_grad_enabled() or self.clip.plain:
            return method(self)
        if method.__qualname__ not in self._cache:
            self._cache[method.__qualname__] = method(self)
        return self._cache[method.__qualname__]

    return cached


def _spaced(classes: Sequence[str]) -> tuple[str, ...]:
    return tuple(name.replace("_", " ") for name in classes)
