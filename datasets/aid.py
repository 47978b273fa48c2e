from domainclip.data.dataset import Dataset
from domainclip.data.download import Source
from domainclip.registry import DATASETS


@DATASETS.register
class AID(Dataset):
    """The Aerial Image Dataset: Google Earth scenes."""

    domain = "remote sensing"
    credit = "Xia et al. (2017)"
    licence = "unconfirmed"
    size = 10_000
    sources = (
        Source(
            "https://huggingface.co/datasets/isaaccorley/aid/resolve/main/AID.zip",
            "sha256:79345ef1766e85f7b92cf556c809c4f32ff24228ae71aadf96780f74f48c26a4",
        ),
        Source("https://drive.google.com/uc?id=1cvjfe_MZJI9HXwkRgoQbSCH55qQd6Esm"),
        Source("https://www.kaggle.com/datasets/jiayuanchengala/aid-scene-classification-datasets"),
    )
    classes = {
        "Airport": "Airport",
        "BareLand": "Bare Land",
        "BaseballField": "Baseball Field",
        "Beach": "Beach",
        "Bridge": "Bridge",
        "Center": "Center Area",
        "Church": "Church",
        "Commercial": "Commercial Area",
        "DenseResidential": "Dense Residential Area",
        "Desert": "Desert",
        "Farmland": "Farmland",
        "Forest": "Forest",
        "Industrial": "Industrial Area",
        "Meadow": "Meadow",
        "MediumResidential": "Medium Residential Area",
        "Mountain": "Mountain",
        "Park": "Park",
        "Parking": "Parking",
        "Playground": "Playground",
        "Pond": "Pond",
        "Port": "Port",
        "RailwayStation": "Railway Station",
        "Resort": "Resort",
        "River": "River",
        "School": "School",
        "SparseResidential": "Sparse Residential Area",
        "Square": "Square",
        "Stadium": "Stadium",
        "StorageTanks": "Storage Tanks",
        "Viaduct": "Viaduct",
    }
    # No published partition is known, so this one is our own: every fourth class, seven times.
    episode_val = tuple(classes)[1:28:4]
    episode_test = tuple(classes)[3:28:4]
