"""What the benchmark runs on: weights of the true shapes, real class names, and images of noise."""

import math
from collections.abc import Iterable, Mapping
from itertools import islice, permutations
from pathlib import Path

import numpy as np
import open_clip
import rasterio
import timm
from numpy.typing import NDArray
from PIL import Image
from safetensors.torch import save_file
from timm.models._hub import save_for_hf

from domainclip import log
from domainclip.clip import Clip
from domainclip.clip.named import architecture_of
from domainclip.data.splits import Sample, Split
from domainclip.errors import DomainClipError, require
from domainclip.precision import Precision
from domainclip.registry import DATASETS, TRAINERS
from domainclip.settings import GENERAL

ENCODER = "vit_base_patch16_224"
BACKBONE, BACKBONE_WEIGHTS = "MODEL.BACKBONE.NAME", "MODEL.BACKBONE.WEIGHTS"
_IMAGE_SIDE = 256


def provide_weights(folder: Path, given: Mapping[str, str], trainers: Iterable[str], random: bool) -> dict[str, str]:
    """Write random weights for each network that is neither given nor available, and return their settings."""
    settings: dict[str, str] = {}
    name = given.get(BACKBONE, GENERAL[BACKBONE].default)
    if encoder_keys := {TRAINERS.get(trainer).encoder_key() for trainer in trainers} - {"", *given}:
        save_for_hf(timm.create_model(ENCODER), str(folder / "encoder"), safe_serialization=True)
        settings |= dict.fromkeys(encoder_keys, f"local-dir:{folder / 'encoder'}")
    can_be_random = architecture_of(name) in open_clip.list_models() and BACKBONE_WEIGHTS not in given
    if can_be_random and (random or not is_available(name)):
        with log.silenced("open_clip.factory"):
            save_file(open_clip.create_model(architecture_of(name)).state_dict(), path := folder / "clip.safetensors")
        settings[BACKBONE_WEIGHTS] = str(path)
    return settings


def is_available(backbone: str) -> bool:
    try:
        return bool(Clip.load(backbone, Precision.choose("fp32", use_cuda=False), plain=True))
    except DomainClipError:
        return False


def class_names(count: int) -> tuple[str, ...]:
    """The class names of the first data set that has enough. For more classes, pairs of their words."""
    for dataset in ("UCM", "NWPU", "MLRSNet"):
        if len(names := tuple(DATASETS.get(dataset).classes.values())) >= count:
            return names[:count]
    words = sorted({word for name in names for word in name.lower().split()})
    require(count <= math.perm(len(words), 2), f"The benchmark has names for {math.perm(len(words), 2)} classes.")
    return tuple(map(" ".join, islice(permutations(words, 2), count)))


def noise_split(folder: Path, classes: int, shots: int, warm_up: int, test: int) -> Split:
    random, sizes = np.random.default_rng(0), (classes * shots, warm_up, test)
    parts: list[list[Sample]] = [[], [], []]
    for part, size in enumerate(sizes):
        for number in range(size):
            coarse = Image.fromarray(random.integers(0, 256, (64, 64, 3), dtype=np.uint8))
            coarse.resize((_IMAGE_SIDE, _IMAGE_SIDE)).save(path := folder / f"{part}-{number}.jpg")
            parts[part].append(Sample(str(path), number % classes))
    names, digests = class_names(classes), {sample.path: sample.path for part in parts for sample in part}
    return Split(names, names, parts[0], parts[1], parts[2], "", folder, digests)


def write_scene(path: Path, picture: NDArray[np.uint8]) -> None:
    """Save [height, width, 3] as a GeoTIFF with pixels of 10 m."""
    bands, place = picture.transpose(2, 0, 1), ("EPSG:32633", rasterio.Affine(10, 0, 500_000, 0, -10, 5_000_000))
    with rasterio.open(path, "w", "GTiff", *bands.shape[::-1], *place, bands.dtype) as file:
        file.write(bands)
