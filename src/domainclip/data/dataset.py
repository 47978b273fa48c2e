"""The base class of the data set declarations."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import ClassVar

from domainclip.data.download import Source, create_once, download_into
from domainclip.data.labels.columns import TableOptions
from domainclip.data.labels.masks import without_masks
from domainclip.data.listing import Entry, Listing, image_folders, warn_unused
from domainclip.data.names import name_key
from domainclip.data.own import read_own_data
from domainclip.errors import DomainClipError, require


class Dataset:
    """Facts about a data set, whose files are in `<DATASET.ROOT>/<class name in lower case>`."""

    domain: ClassVar[str] = "general"  # or "remote sensing", "medical"
    # Folder name -> name in prompts. The order gives the labels, and with them the base and novel classes.
    # Left empty, the classes are the folders that are there.
    classes: ClassVar[Mapping[str, str]] = {}
    aliases: ClassVar[Mapping[str, str]] = {}  # a folder's name in other copies -> its name in `classes`
    sources: ClassVar[Sequence[Source]] = ()  # mirrors, tried in this order
    annotations: ClassVar[Source | None] = None  # the labels, where they are an archive of their own
    size: ClassVar[int] = 0  # the number of images in a complete copy, if known
    # The classes that episodes are validated and tested on. The others are for training.
    episode_val: ClassVar[Sequence[str]] = ()
    episode_test: ClassVar[Sequence[str]] = ()
    credit: ClassVar[str] = ""
    licence: ClassVar[str] = ""
    table_options = TableOptions()  # set from the settings before `scan` is called

    def create(self, folder: Path) -> None:
        """Put the files into the empty `folder`."""
        require(self.sources, "It declares no download.")
        if self.annotations:
            download_into(folder / "annotations", [self.annotations])
        download_into(folder / "images", self.sources)

    def group(self, path: str) -> str:
        """The patient or scene that an image shows. A group is never divided between train and test."""
        return ""

    def scan(self, root: Path) -> Listing:
        """The images in `root`, with their labels."""
        return self.scan_by(root, lambda name: None) if self.classes else read_own_data(root, self.table_options)

    def scan_by(self, root: Path, label_of_file: Callable[[str], str | None]) -> Listing:
        """Label each image by the nearest folder above it that is named after a class, else by its name."""
        listing = Listing(root, dict(self.classes), [])
        unused = []
        for folder, paths in without_masks(image_folders(root)).items():
            labels = map(self.label_named, reversed(folder.relative_to(root).parts))
            if folder_label := next(filter(None, labels), None):
                listing.places.setdefault(folder_label, str(folder))
            for path in paths:
                if label := folder_label or label_of_file(Path(path).name):
                    listing.entries.append(Entry(path, label))
                else:
                    unused.append(path)
        warn_unused(unused, "they belong to no class")
        return listing

    def label_named(self, name: str) -> str | None:
        """The class that `name` is a spelling or an alias of."""
        names = {**{label: label for label in self.classes}, **self.aliases}
        return next((label for known, label in names.items() if name_key(known) == name_key(name)), None)

    def folder_in(self, root: Path) -> Path:
        """The data set's folder in `root`, in any letter case. It need not exist."""
        name, root = type(self).__name__, root.expanduser()
        spellings = (path for path in sorted(root.glob("*")) if name_key(path.name) == name_key(name))
        return next(filter(Path.is_dir, (root / name.lower(), *spellings)), root / name.lower()).resolve()

    def provide(self, root: Path) -> Path:
        """The data set's folder in `root`. It is downloaded if it is not there."""
        name, folder = type(self).__name__, self.folder_in(root)
        try:
            create_once(folder, self.create)
        except DomainClipError as error:
            links = " or ".join(source.url for source in self.sources)
            labels = f", and {self.annotations.url}," if self.annotations else ""
            remedy = f"Download {links}{labels} by hand and unpack it" if links else "Put its class folders"
            raise DomainClipError(
                f"{name} is not in {folder}. {error}\n{remedy} into {folder}, or set DATASET.PATH to a copy."
            ) from error
        return folder
