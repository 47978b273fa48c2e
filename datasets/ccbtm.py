import re
from pathlib import Path

from domainclip.data.dataset import Dataset
from domainclip.data.download import Source
from domainclip.data.listing import Listing
from domainclip.registry import DATASETS

# G_12.jpg is a glioma scan; G_12_HF_.jpg and five others are altered copies of it.
SCAN = re.compile(r"([NGMP])_\d+", re.IGNORECASE)


@DATASETS.register
class CCBTM(Dataset):
    """Crystal Clean brain tumour MRI: 3,096 scans, each in seven versions."""

    domain = "medical"
    credit = "Hashemi (2023)"
    licence = "unconfirmed"
    size = 21_672
    sources = (Source("https://www.kaggle.com/datasets/mohammadhossein77/brain-tumors-dataset"),)
    classes = {
        "Normal": "normal",
        "glioma_tumor": "glioma tumor",
        "meningioma_tumor": "meningioma tumor",
        "pituitary_tumor": "pituitary tumor",
    }

    def scan(self, root: Path) -> Listing:
        # Some copies keep all tumours in one folder.
        labels = {label[0].upper(): label for label in self.classes}
        return self.scan_by(root, lambda name: labels.get(self.group(name)[:1]))

    def group(self, path: str) -> str:
        scan = SCAN.match(Path(path).name)
        return scan[0].upper() if scan else ""
