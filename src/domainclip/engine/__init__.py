"""The trainer interface, the learner that runs a trainer, and the run around the learner."""

from domainclip.data.batches import Batch
from domainclip.engine.trainer import Episode, Progress, Trainer, TrainingData, cached_in_eval
from domainclip.features import Images, takes_files
from domainclip.setting import Role, Setting

__all__ = [
    "Batch",
    "Episode",
    "Images",
    "Progress",
    "Role",
    "Setting",
    "Trainer",
    "TrainingData",
    "cached_in_eval",
    "takes_files",
]
