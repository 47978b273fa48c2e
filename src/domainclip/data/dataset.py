"""The base class of the data set declarations."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import ClassVar

from domainclip.data.download import Source, download_into
from domainclip.data.listing import Entry, Listing, image_folders, warn_unused
from domainclip.data.names import name_key

logger = logging.getLogger(__name__)


class Dataset:
    """Facts about a data set, whose files are in `<DATASET.ROOT>/<class name in lower case>`."""

    domain: ClassVar[str] = "general"  # or "remote sensing", "medical"
    # Folder name -> name in prompts. The order gives the labels, and with them the base and novel classes.
    classes: ClassVar[Mapping[str, str]] = {}
    aliases: ClassVar[Mapping[str, str]] = {}  # a folder's name in other copies -> its name in `classes`
    sources: ClassVar[Sequence[Source]] = ()  # mirrors, tried in this order
    size: ClassVar[int] = 0  # the number of images in a complete copy, if known
    # The classes that episodes are validated and tested on. The others are for training.
    episode_val: ClassVar[Sequence[str]] = ()
    episode_test: ClassVar[Sequence[str]] = ()
    credit: ClassVar[str] = ""
    licence: ClassVar[str] = ""

    def create(self, folder: Path) -> None:
        """Put the files into the empty `folder`."""
        download_into(folder, self.sources)

    def group(self, path: str) -> str:
        """The patient or scene that an image shows. A group is never divided between train and test."""
        return ""

    def scan(self, root: Path) -> Listing:
        """Label each image by the nearest folder above it that is named after a class."""
        labels = {name_key(name): label for name, label in self.aliases.items()}
        labels |= {name_key(label): label for label in self.classes}
        listing = Listing(root, dict(self.classes), [])
        unused = []
        for folder, paths in image_folders(root).items():
            keys = map(name_key, reversed(folder.relative_to(root).parts))
            if label := next((labels[key] for key in keys if key in labels), None):
                listing.places.setdefault(label, str(folder))
                listing.entries.extend(Entry(path, label, group=self.group(path)) for path in paths)
            else:
                unused += paths
        warn_unused(unused, "they belong to no class")
        return listing
