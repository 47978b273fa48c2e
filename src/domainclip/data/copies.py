"""Recognising an image again after it has been saved in another format, compressed or resized."""

import hashlib
from collections.abc import Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray
from PIL import Image

VERSION = 1  # raise it whenever `signature` gives other bytes for the same image

SIDE, GRID, WORDS = 64, 32, 16
_FIELDS = np.dtype([("digest", "V16"), ("colours", "u1", 48), ("detail", "u1"), ("bits", "<u8", WORDS)])


def signature(image: Image.Image) -> bytes:
    small = image.resize((SIDE, SIDE), Image.Resampling.BILINEAR, reducing_gap=2)
    grey = np.asarray(small.convert("L"), np.int32).reshape(GRID, 2, GRID, 2).sum((1, 3))
    texture = (4 * grey[1:-1, 1:-1] - grey[:-2, 1:-1] - grey[2:, 1:-1] - grey[1:-1, :-2] - grey[1:-1, 2:]).clip(-64, 64)
    bits = np.packbits(_directions(texture.size) @ texture.ravel().astype(np.float32) > 0)
    detail = bytes([int(np.abs(texture).mean())])
    return hashlib.sha256(small.tobytes()).digest()[:16] + small.reduce(SIDE // 4).tobytes() + detail + bits.tobytes()


def near_copies(candidates: Sequence[bytes], known: Sequence[bytes]) -> NDArray[np.bool_]:
    """For each candidate, whether it is a copy of a known image."""
    new, old = (np.frombuffer(b"".join(signatures), _FIELDS) for signatures in (candidates, known))
    found = np.isin(new["digest"], old["digest"])
    first = old["bits"][:, 0].copy()
    for index in np.flatnonzero(~found & (new["detail"] >= 4)):
        one = new[index]
        close = old[np.bitwise_count(first ^ one["bits"][0]) <= 18]
        same_texture = np.bitwise_count(close["bits"] ^ one["bits"]).sum(1) <= 90
        same_colours = np.abs(close["colours"].astype(int) - one["colours"]).max(1) <= 6
        found[index] = (same_texture & same_colours).any()
    return found


@cache
def _directions(length: int) -> NDArray[np.float32]:
    bits = np.unpackbits(np.frombuffer(hashlib.shake_128(b"domainclip").digest(8 * WORDS * length), np.uint8))
    return bits.reshape(-1, length).astype(np.float32) * 2 - 1
