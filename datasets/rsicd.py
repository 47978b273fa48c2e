from collections.abc import Iterator
from pathlib import Path

from domainclip.data.archives import members
from domainclip.data.dataset import Dataset
from domainclip.data.download import Source
from domainclip.data.listing import Listing, walk
from domainclip.errors import require
from domainclip.registry import DATASETS

from .aid import AID

OFFICIAL = "https://github.com/201528014227051/RSICD_optimal/raw/fc33b4555e4baa4d2f05ff0449479c89da2eeac2"
LABELS = f"{OFFICIAL}/txtclasses_rsicd.rar"


@DATASETS.register
class RSICD(Dataset):
    """AID's images at 224 x 224, and 921 more. All are in one folder; a text file lists each class."""

    domain = "remote sensing"
    credit = "Lu et al. (2017)"
    licence = "unconfirmed"
    size = 10_921
    sources = (
        Source(
            f"{OFFICIAL}/RSICD_images.zip",
            "sha256:0d3ebda15b8b1e5c2754270d38462251e8c61489b54e463e499c978da4b91d10",
        ),
        Source("https://drive.google.com/uc?id=0B1jt7lJDEXy3SmZEdDd0aWpXcWc"),
    )
    annotations = Source(LABELS, "sha256:0ce6663c67e9e9301511e0719ce93108aa45fb8468dd174c446d5ab733975b99")
    classes = {**AID.classes, "playfields": "Playfields"}

    def scan(self, root: Path) -> Listing:
        labels = {
            image.lower(): label
            for name, content in _text_files(root)
            if (label := self.label_named(Path(name).stem))
            for image in content.decode("utf-8-sig").split()
        }
        listing = self.scan_by(root, lambda name: labels.get(name.lower()))
        require(listing.entries, f"{root} needs the images and, for their labels, {LABELS}")
        return listing


def _text_files(root: Path) -> Iterator[tuple[str, bytes]]:
    for folder, names in walk(root):
        for name in names:
            if name.lower() == "txtclasses_rsicd.rar":
                yield from members(folder / name)
            elif name.lower().endswith(".txt"):
                yield name, (folder / name).read_bytes()
