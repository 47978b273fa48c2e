from domainclip.data.dataset import Dataset
from domainclip.data.download import Source
from domainclip.registry import DATASETS


@DATASETS.register
class RSSCN7(Dataset):
    """RSSCN7. DCPL sorts the classes without their letter prefix."""

    domain = "remote sensing"
    credit = "Zou et al. (2015)"
    licence = "unconfirmed"
    size = 2800
    sources = (Source("https://github.com/palewithout/RSSCN7/archive/6d77849df87d242b323184ab096e44dd63730c7e.zip"),)
    classes = {
        "bField": "Field",
        "eForest": "Forest",
        "aGrass": "Grass",
        "cIndustry": "Industrial Area",
        "gParking": "Parking",
        "fResident": "Residential Area",
        "dRiverLake": "River or Lake",
    }
    aliases = {folder[1:]: folder for folder in classes}
