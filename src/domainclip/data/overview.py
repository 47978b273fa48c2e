"""Telling the user what was understood of the data, in a few lines however large it is."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence

from domainclip.data.listing import PARTS, examples
from domainclip.data.partition import Item, related

logger = logging.getLogger(__name__)

_MOST_CLASSES = 12
_FEW_GROUPS = 3  # in a class


def log_overview(
    names: Mapping[str, str], items: list[Item], parts: Sequence[list[Item]], keeps_groups: bool, may_be_classes: bool
) -> None:
    """Log the classes and the groups among all `items`, and the sizes of the `parts` that the run uses.

    Args:
        may_be_classes: whether a few large groups could be the real classes, as folders and columns can.
    """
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
    if grouped := [(item.label, item.groups) for item in items if item.groups]:
        # Groups that share an image count as one. One stand-in for each label and set of groups is enough to link them.
        merged = related([Item(label, str(n), "", groups) for n, (label, groups) in enumerate(set(grouped))])
        count = len(merged)
        effect = "each stays in one part" if keeps_groups else "DATASET.SPLIT_BY file ignores them"
        logger.info("Groups (patients or scenes): %s, with %s images; %s", f"{count:,}", f"{len(grouped):,}", effect)
        if keeps_groups and may_be_classes and parts[0] and given[""] and len(grouped) == len(items):
            _warn_if_few(merged)
    else:
        logger.info("Groups (patients or scenes): none found")
    logger.info("Images used: %s", ", ".join(f"{name} {len(part):,}" for name, part in zip(PARTS, parts, strict=True)))


def _warn_if_few(merged: list[list[Item]]) -> None:
    in_class = Counter(label for family in merged for label in {item.label for item in family})
    if max(in_class.values()) <= _FEW_GROUPS:
        logger.warning(
            "No class has more than %d group(s) (%s), so an accuracy says little about other patients or scenes. "
            "If these are really the classes, give the folder that holds them, or name their column as the label.",
            max(in_class.values()),
            examples(sorted(min(item.groups[0] for item in family) for family in merged), most=6),
        )
