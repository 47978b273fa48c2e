"""Every config key with its default. Where Dassl has the key, the name and the meaning are Dassl's."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from domainclip.data import settings as data_settings
from domainclip.registry import TRAINERS

GENERAL: dict[str, object] = {
    "OUTPUT_DIR": "output",
    "RESUME": "",
    "SEED": 0,
    "USE_CUDA": True,
    "VERBOSE": True,
    "TRAINER.NAME": "",
    "MODEL.BACKBONE.NAME": "ViT-B/16",
    "MODEL.BACKBONE.WEIGHTS": "",
    # These three come from the backbone. A config that states them is checked against it.
    "INPUT.SIZE": (),
    "INPUT.PIXEL_MEAN": (),
    "INPUT.PIXEL_STD": (),
    "INPUT.INTERPOLATION": "bicubic",
    "INPUT.TRANSFORMS": (),
    "INPUT.RRCROP_SCALE": (0.08, 1.0),
    "DATALOADER.NUM_WORKERS": 4,
    "DATALOADER.TRAIN_X.BATCH_SIZE": 32,
    "DATALOADER.TRAIN_X.DROP_LAST": True,
    "DATALOADER.TEST.BATCH_SIZE": 32,
    "OPTIM.NAME": "adam",
    "OPTIM.LR": 0.0003,
    "OPTIM.WEIGHT_DECAY": 5e-4,
    "OPTIM.MOMENTUM": 0.9,
    "OPTIM.SGD_DAMPNING": 0.0,
    "OPTIM.SGD_NESTEROV": False,
    "OPTIM.ADAM_BETA1": 0.9,
    "OPTIM.ADAM_BETA2": 0.999,
    "OPTIM.ADAM_EPS": 1e-8,
    "OPTIM.DECAY_VECTORS": True,  # False spares biases and norms the weight decay
    "OPTIM.MAX_EPOCH": 10,
    "OPTIM.STEPS_PER_SHOT": 0,  # above 0, it takes the place of MAX_EPOCH
    "OPTIM.MIN_LR": 0.0,  # where a cosine ends
    "OPTIM.LR_SCHEDULER": "single_step",
    "OPTIM.STEPSIZE": (-1,),
    "OPTIM.GAMMA": 0.1,
    "OPTIM.WARMUP_EPOCH": -1,
    "OPTIM.WARMUP_TYPE": "linear",
    "OPTIM.WARMUP_CONS_LR": 1e-5,
    "OPTIM.WARMUP_MIN_LR": 1e-5,
    "TRAIN.PRINT_FREQ": 10,
    "TRAIN.CHECKPOINT_FREQ": 0,
    "TRAIN.RESUME_SECONDS": 30.0,
    "TRAIN.CUDA_GRAPH": False,
    "TEST.SPLIT": "test",
    "TEST.FINAL_MODEL": "last_step",
    "TEST.NO_TEST": False,
    "TEST.PER_CLASS_RESULT": False,
    "EPISODES.WAYS": 0,  # 0 scores all classes at once, without episodes
    "EPISODES.QUERIES": 15,
    "EPISODES.TEST": 600,
    "EPISODES.VAL": 100,
    "EPISODES.TRAIN_QUERIES": 3,
    "EPISODES.PER_EPOCH": 20,
    **data_settings.DEFAULTS,
}

LEAST = {
    "SEED": 0,
    "DATALOADER.NUM_WORKERS": 0,
    "DATALOADER.TRAIN_X.BATCH_SIZE": 1,
    "DATALOADER.TEST.BATCH_SIZE": 1,
    "OPTIM.LR": 0,
    "OPTIM.MIN_LR": 0,
    "OPTIM.MAX_EPOCH": 0,
    "OPTIM.STEPS_PER_SHOT": 0,
    "DATASET.MOST_VAL_SHOTS": -1,
    "DATASET.MOST_TEST_IMAGES": 0,
    "DATASET.LEAST_TRAIN_IMAGES": 0,
    "TRAIN.PRINT_FREQ": 1,
    "EPISODES.WAYS": 0,
    "EPISODES.QUERIES": 1,
    "EPISODES.TEST": 2,
    "EPISODES.VAL": 2,
    "EPISODES.TRAIN_QUERIES": 1,
    "EPISODES.PER_EPOCH": 1,
}

CHOICES = {
    "INPUT.INTERPOLATION": ("bicubic", "bilinear", "nearest"),
    "OPTIM.NAME": ("sgd", "adam", "adamw"),
    "OPTIM.LR_SCHEDULER": ("cosine", "cosine_per_step", "single_step", "multi_step"),
    "OPTIM.WARMUP_TYPE": ("constant", "linear"),
    "TEST.SPLIT": ("test", "val"),
    "TEST.FINAL_MODEL": ("last_step", "best_val"),
}

# These do not change what a run computes, so it may go on with other values. The same holds for the paths
# of weights, whose keys end in WEIGHTS: a run compares the weights themselves.
_INCIDENTAL = {
    "OUTPUT_DIR",
    "RESUME",
    "USE_CUDA",
    "VERBOSE",
    "INPUT.SIZE",
    "INPUT.PIXEL_MEAN",
    "INPUT.PIXEL_STD",
    "DATALOADER.NUM_WORKERS",
    "DATALOADER.TEST.BATCH_SIZE",
    "TRAIN.PRINT_FREQ",
    "TRAIN.CHECKPOINT_FREQ",
    "TRAIN.RESUME_SECONDS",
    "TRAIN.CUDA_GRAPH",
    "TEST.NO_TEST",
    "TEST.PER_CLASS_RESULT",
    *data_settings.LOCATIONS,
}


def defaults() -> dict[str, object]:
    everything = dict(GENERAL)
    for trainer in TRAINERS:
        everything |= trainer.settings()
    return everything


def of_saved_model(saved: Mapping[str, Any], left_out: tuple[str, ...]) -> dict[str, Any]:
    TRAINERS.get(saved["TRAINER.NAME"])  # an extension that is not named fails here, not on one of its keys
    return {key: value for key, value in saved.items() if not key.startswith(left_out)}


def is_incidental(key: str) -> bool:
    return key in _INCIDENTAL or key.endswith("WEIGHTS")


def names_a_file(key: str) -> bool:
    """A backbone or an encoder may be a local-dir: too."""
    return key in data_settings.LOCATIONS or key.endswith(("WEIGHTS", "BACKBONE.NAME", "ENCODER"))


def is_same_data(stored: Mapping[str, Any], current: Mapping[str, Any]) -> bool:
    def name_and_path(values: Mapping[str, Any]) -> tuple[str, Path]:
        return str(values.get("DATASET.NAME")).lower(), Path(values.get("DATASET.PATH", "")).expanduser().resolve()

    return name_and_path(stored) == name_and_path(current)


def differences(stored: Mapping[str, Any], current: Mapping[str, Any], keys: Iterable[str]) -> list[str]:
    """One phrase for each key whose value differs. A key that is newer than `stored` was at its default."""
    stored = {**defaults(), **stored}
    changed = differing_keys(stored, current, keys)
    return [f"{key} is {current.get(key)!r} now and was {stored.get(key)!r}" for key in changed]


def differing_keys(one: Mapping[str, Any], other: Mapping[str, Any], keys: Iterable[str]) -> list[str]:
    return [key for key in keys if not is_incidental(key) and _comparable(one.get(key)) != _comparable(other.get(key))]


def _comparable(value: Any) -> Any:
    if isinstance(value, str) and value.startswith("local-dir:"):
        return "local-dir:"
    return list(value) if isinstance(value, tuple) else value
