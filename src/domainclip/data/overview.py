"""Telling the user what was understood of the data, in a few lines however large it is."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence

from domainclip.data.listing import PARTS
from domainclip.data.partition import Item

logger = logging.getLogger(__name__)

_MOST_CLASSES = 12


def log_overview(names: Mapping[str, str], items: list[Item], parts: Sequence[list[Item]], keeps_groups: bool) -> None:
    """Log the classes and the groups among all `items`, and the sizes of the `parts` that the run uses."""
    labels = [f"{label}={name}" if label.isdigit() and name != label else label for label, name in names.items()]
    counts = Counter(item.label for item in items)
    classes = ", ".join(f"{label} ({counts[number]:,})" for number, label in enumerate(labels[:_MOST_CLASSES]))
    if rest := [counts[number] for number in range(_MOST_CLASSES, len(labels))]:
        sizes = " to ".join(f"{size:,}" for size in sorted({min(rest), max(rest)}))
        classes += f" and {len(rest):,} more ({sizes} each)"
    logger.info("Found %s images in %s classes: %s", f"{len(items):,}", f"{len(labels):,}", classes)

    given = Counter(item.part for item in items)
    if not given[""]:
        logger.info("Parts as given: %s", ", ".join(f"{part} {given[part]:,}" for part in PARTS if given[part]))
    if grouped := [item.groups for item in items if item.groups]:
        count = len({groups[0] for groups in grouped})
        effect = "each stays in one part" if keeps_groups else "DATASET.SPLIT_BY file ignores them"
        logger.info("Groups (patients or scenes): %s, with %s images; %s", f"{count:,}", f"{len(grouped):,}", effect)
    else:
        logger.info("Groups (patients or scenes): none found")
    logger.info("Images used: %s", ", ".join(f"{name} {len(part):,}" for name, part in zip(PARTS, parts, strict=True)))
