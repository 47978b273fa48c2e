"""The on-disk cache of frozen features.

A folder belongs to one extractor and holds one file for each batch that was computed. Files are only ever added,
each under a name of its own, so runs need no lock, and a file that has gone or is damaged is simply a miss.
"""

import logging
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import Any
from uuid import uuid4

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from domainclip.files import cache_folder, replacing
from domainclip.precision import Precision
from domainclip.tensors import fingerprint

logger = logging.getLogger(__name__)

Extractor = Callable[[Tensor], Tensor]
"""A frozen function from images to a row of features for each."""


class KeyedImages(Tensor):
    """A batch that knows which files and transform it comes from, and is decoded only if something reads it.

    Whatever is computed from it is an ordinary tensor, which the cache knows nothing about.
    """

    keys: Sequence[str]
    _load: Callable[[], Tensor]

    @staticmethod
    def deferred(keys: Sequence[str], load: Callable[[], Tensor]) -> "KeyedImages":
        images = torch.empty(0).as_subclass(KeyedImages)
        images.keys, images._load = keys, load
        return images

    @cached_property
    def pixels(self) -> Tensor:
        pixels = self._load()
        self._version_when_loaded = pixels._version
        return pixels

    @property
    def is_untouched(self) -> bool:
        if "pixels" not in vars(self):
            return True
        return self.pixels._version == self._version_when_loaded and not self.pixels.requires_grad

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        def unwrap(value: Any) -> Any:
            if type(value) in (list, tuple):
                return type(value)(map(unwrap, value))
            return value.pixels if isinstance(value, KeyedImages) else value

        return func(*unwrap(args), **{name: unwrap(value) for name, value in (kwargs or {}).items()})


class FeatureCache:
    """`extract`, which computes only the `KeyedImages` that it has never seen."""

    def __init__(self, extract: Extractor, weights: str, precision: Precision, size: tuple[int, int]) -> None:
        self._extract, self._weights, self._precision, self._size = extract, weights, precision, size
        self._places: dict[str, tuple[Path, int]] = {}
        self._indexed: set[Path] = set()
        self._can_write = True

    def __call__(self, images: Tensor) -> Tensor:
        if not (isinstance(images, KeyedImages) and images.is_untouched):
            return self._extract(images)
        rows = self._read(images.keys)
        if missing := {key: at for at, key in enumerate(images.keys) if key not in rows}:
            features = self._extract(images.pixels[list(missing.values())]).detach().cpu()
            self._write(list(missing), features)
            rows.update(zip(missing, features, strict=True))
        return torch.stack([rows[key] for key in images.keys]).to(self._precision.device)

    @cached_property
    def _folder(self) -> Path:
        # The weights alone do not tell the activation, the input size or the library's kernels. A probe does.
        probe = torch.arange(3 * self._size[0] * self._size[1]).sin().view(1, 3, *self._size)
        response = fingerprint({"": self._extract(probe.to(self._precision.device))})
        identity = sha256(f"{self._weights} {self._precision.name} {response}".encode()).hexdigest()[:24]
        return cache_folder() / "features-v1" / identity

    def _read(self, keys: Sequence[str]) -> dict[str, Tensor]:
        if not all(key in self._places for key in keys):
            self._index_new_files()
        wanted = defaultdict(list)
        for key in keys:
            if key in self._places:
                path, row = self._places[key]
                wanted[path].append((key, row))
        rows: dict[str, Tensor] = {}
        for path, places in wanted.items():
            with suppress(OSError, SafetensorError), safe_open(path, "pt") as file:
                features = file.get_tensor("features")
                rows |= {key: features[row].clone() for key, row in places}
        return rows

    def _index_new_files(self) -> None:
        for path in set(self._folder.glob("*.safetensors")) - self._indexed:
            self._indexed.add(path)
            with suppress(OSError, SafetensorError), safe_open(path, "pt") as file:
                self._places |= {key: (path, row) for row, key in enumerate(file.metadata()["keys"].split())}

    def _write(self, keys: Sequence[str], features: Tensor) -> None:
        try:
            if self._can_write:
                with replacing(self._folder / f"{uuid4().hex}.safetensors") as partial:
                    save_file({"features": features.contiguous()}, partial, {"keys": " ".join(keys)})
        except (OSError, SafetensorError) as error:
            self._can_write = False
            logger.warning("Features cannot be cached, so the next run computes them again: %s", error)
