"""Recognising an image again after it has been saved in another format, compressed or resized.

Two images count as copies if their colours agree on a 4 x 4 grid and their edges agree too. The edges are kept as a
SimHash (Charikar, 2002): the signs of random projections, of which a share of angle / pi differs between two vectors.
A signature therefore holds no picture beyond those 16 colours. Cropped, flipped or brightened images are not copies.

The limits were chosen on the training parts of BTMRI, CCBTM, EuroSAT, UCM, RSSCN7, WHU-RS19 and the digits.
"""

import hashlib
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

VERSION = 2  # raise it whenever `signature` gives other bytes for the same image

_SIDE, _BITS = 64, 768
_FIELDS = np.dtype(
    [
        ("digest", "V12"),
        ("colours", "u1", 4 * 4 * 3),
        ("contrast", "u1"),
        ("is_large", "?"),
        ("coarse", "<u8", _BITS // 64),
        ("fine", "<u8", _BITS // 64),
    ]
)

_COLOUR_LIMIT = 6  # grey levels
# The share of coarse bits that may differ falls as the contrast rises, because compression disturbs faint edges most.
_CONTRASTS, _COARSE_LIMITS = (20, 50), (0.22, 0.12)
_FIRST_WORD_LIMIT = 24  # of 64 coarse bits: a quick test that rules out 97% of unrelated images
# Fine edges tell neighbouring slices of a scan apart, but only in a large image do they survive resizing.
_LARGE_SIDE, _FINE_LIMIT = 128, 0.16


def signature(image: Image.Image) -> bytes:
    """What `near_copies` needs of an 8-bit RGB image, in 254 bytes that are the same on every machine."""
    small = image.resize((_SIDE, _SIDE), Image.Resampling.BILINEAR, reducing_gap=2)
    grey = np.asarray(small.convert("L"))
    coarse, fine = _edges(grey, cells=16), _edges(grey, cells=32)
    fields = (
        hashlib.sha256(small.tobytes()).digest()[: _FIELDS["digest"].itemsize],
        np.asarray(small.reduce(_SIDE // 4)).ravel(),
        min(int(np.abs(coarse).mean()), 255),
        min(image.size) >= _LARGE_SIDE,
        # Clipping keeps a strong outline that many images share, such as a skull or a frame, from deciding alone.
        _simhash(coarse.clip(-24, 24)),
        _simhash(fine.clip(-16, 16)),
    )
    return np.array(fields, _FIELDS).tobytes()


def near_copies(candidates: Sequence[bytes], known: Sequence[bytes]) -> NDArray[np.bool_]:
    """For each candidate signature, whether its image is a re-encoded or resized copy of a known one."""
    new, old = (np.frombuffer(b"".join(signatures), _FIELDS) for signatures in (candidates, known))
    found = np.isin(new["digest"], old["digest"])
    first_words = old["coarse"][:, 0].copy()
    for index in np.flatnonzero(~found):
        found[index] = len(_matches(new[index], old, first_words)) > 0
    return found


def pairs_of_copies(signatures: Sequence[bytes]) -> Iterator[tuple[int, int]]:
    """Pairs of places, which link every image with its near-copies, directly or through others."""
    images = np.frombuffer(b"".join(signatures), _FIELDS)
    _, firsts, originals = np.unique(images["digest"], return_index=True, return_inverse=True)
    yield from enumerate(firsts[originals].tolist())
    distinct = images[firsts]
    first_words = distinct["coarse"][:, 0].copy()
    for at, one in enumerate(distinct):
        yield from ((int(firsts[at]), int(other)) for other in firsts[_matches(one, distinct, first_words[:at])])


def _matches(one: np.void, others: NDArray[np.void], first_words: NDArray[np.uint64]) -> NDArray[np.intp]:
    """The places of `one`'s near-copies among as many of the `others` as there are `first_words`."""
    if not one["contrast"]:  # it has no edges to go by, so only its digest can match
        return np.empty(0, np.intp)
    close = np.flatnonzero(np.bitwise_count(first_words ^ one["coarse"][0]) <= _FIRST_WORD_LIMIT)
    return close[_alike(one, others.take(close))]


def _alike(one: np.void, others: NDArray[np.void]) -> NDArray[np.bool_]:
    def differing(field: str) -> NDArray[np.float64]:
        return np.bitwise_count(others[field] ^ one[field]).sum(axis=1) / _BITS

    contrast = np.minimum(others["contrast"], one["contrast"])
    return (
        (contrast > 0)
        & (np.abs(others["colours"].astype(np.int16) - one["colours"]).max(axis=1) <= _COLOUR_LIMIT)
        & (differing("coarse") <= np.interp(contrast, _CONTRASTS, _COARSE_LIMITS))
        & ((differing("fine") <= _FINE_LIMIT) | ~(others["is_large"] & one["is_large"]))
    )


def _edges(grey: NDArray[np.uint8], cells: int) -> NDArray[Any]:
    """The Laplacian of the image's means on a grid of `cells` x `cells`."""
    means = grey.reshape(cells, _SIDE // cells, cells, -1).mean(axis=(1, 3), dtype=np.float32)
    return 4 * means[1:-1, 1:-1] - means[:-2, 1:-1] - means[2:, 1:-1] - means[1:-1, :-2] - means[1:-1, 2:]


def _simhash(values: NDArray[Any]) -> NDArray[np.uint64]:
    # The values are small multiples of 1/16, so the sums are exact in float32, in whichever order they are added.
    return np.packbits(_directions(values.size) @ values.ravel() > 0).view("<u8")


@cache
def _directions(length: int) -> NDArray[np.float32]:
    """[_BITS, length] of random signs. They come from a hash, because NumPy may change its random streams."""
    stream = hashlib.shake_128(b"domainclip").digest(_BITS * length // 8)
    return np.unpackbits(np.frombuffer(stream, np.uint8)).reshape(_BITS, length).astype(np.float32) * 2 - 1
