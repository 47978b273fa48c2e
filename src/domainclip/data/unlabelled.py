"""Adding images without labels to a split, for the methods that learn from them."""

import logging
import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from domainclip.data.decoding import Source
from domainclip.data.digests import DIGEST_LENGTH, content_digests
from domainclip.data.in_memory import digest_of
from domainclip.data.listing import examples
from domainclip.data.splits import Sample, Split
from domainclip.errors import require

logger = logging.getLogger(__name__)

NO_LABEL = -1


def with_unlabelled(split: Split, sources: Iterable[Source], most: int) -> Split:
    """The split with up to `most` of these images, drawn by their content. Those that it has already are left out."""
    paths, in_memory = [], {}
    for number, source in enumerate(sources):
        if isinstance(source, str | os.PathLike):
            paths.append(str(Path(source).absolute()))
        else:
            in_memory[f"unlabelled[{number}]"] = source
    digests = dict(zip(paths, content_digests(Path(paths[0]), paths), strict=True)) if paths else {}
    missing = [path for path, digest in digests.items() if not digest]
    require(not missing, f"These unlabelled paths are missing, empty or without images: {examples(missing)}")
    digests |= {name: digest_of(image) for name, image in in_memory.items()}

    labelled = set(split.digests.values())  # a held-out image must stay unseen
    names = {digest[:DIGEST_LENGTH]: name for name, digest in digests.items() if digest[:DIGEST_LENGTH] not in labelled}
    require(names, "There is no unlabelled image that is not among the labelled ones.")
    kept = {names[digest]: digest for digest in sorted(names)[:most]}
    logger.info(f"Learning from {len(kept):,} of {len(digests):,} unlabelled images.")
    return replace(
        split,
        unlabelled=[Sample(name, NO_LABEL) for name in kept],
        digests={**split.digests, **kept},
        in_memory={**split.in_memory, **in_memory},
    )
