"""The trainer interface, the learner that runs a trainer, and the run around the learner."""

from domainclip.data.batches import Batch
from domainclip.engine.trainer import Episode, Trainer, TrainingData, cached_in_eval

__all__ = ["Batch", "Episode", "Trainer", "TrainingData", "cached_in_eval"]
