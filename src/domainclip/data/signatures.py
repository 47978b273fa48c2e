"""The signatures by which near-copies are found, computed once for each image and then cached."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from hashlib import sha256

from domainclip.cache import Cache
from domainclip.data import copies
from domainclip.data.images import ImageReader
from domainclip.data.listing import report
from domainclip.data.loading import decoder_versions
from domainclip.data.splits import Sample, Split
from domainclip.errors import DomainClipError
from domainclip.progress import progress

_MOST_THREADS, _IMAGES_PER_ROUND = 8, 512


class Signatures:
    """An image that has a signature has been decoded, so asking for them also finds the damaged images."""

    def __init__(self, split: Split, reader: ImageReader) -> None:
        self._split, self._reader = split, reader
        self._cache = Cache(sha256(repr((copies.VERSION, reader, decoder_versions())).encode()).hexdigest()[:24])
        self._known: dict[str, bytes] = {}

    def of(self, samples: Sequence[Sample]) -> list[bytes]:
        digests = [self._split.digests[sample.path] for sample in samples]
        self._known |= self._cache.read(digest for digest in digests if digest not in self._known)
        missing = [pair for pair in zip(digests, samples, strict=True) if pair[0] not in self._known]
        failures: dict[Sample, DomainClipError] = {}

        def compute(sample: Sample) -> bytes:
            try:
                return copies.signature(self._reader(self._split.source(sample)))
            except DomainClipError as error:
                failures[sample] = error
                return b""

        threads = min(_MOST_THREADS, os.process_cpu_count() or 1)
        with ThreadPoolExecutor(threads) as pool, progress(None, "Checking", "images", len(missing)) as bar:
            for start in range(0, len(missing), _IMAGES_PER_ROUND):
                keys, chosen = zip(*missing[start : start + _IMAGES_PER_ROUND], strict=True)
                fresh = {key: own for key, own in zip(keys, pool.map(compute, chosen), strict=True) if own}
                self._cache.write(fresh)
                self._known |= fresh
                bar.update(len(keys))
        if failures:
            report(self._reader.problems([self._split.source(sample) for sample in sorted(failures)]))
            raise failures[min(failures)]
        return [self._known[digest] for digest in digests]
