from domainclip.data.dataset import Dataset
from domainclip.data.download import Source
from domainclip.registry import DATASETS


@DATASETS.register
class WHURS19(Dataset):
    """WHU-RS19: satellite scenes. The two folders that start in lower case come last, as in DCPL."""

    domain = "remote sensing"
    credit = "Dai and Yang (2011), Wuhan University"
    licence = "unconfirmed for the imagery; the hosting repository is Apache-2.0"
    size = 1005
    sources = (
        Source(
            "https://github.com/CAPTAIN-WHU/BED4RS/raw/ec524b4e73c467519d1308b742b66d83fa10e3b9/datasets/WHU-RS19.zip",
            "sha256:1b6dc34bcc7ea50c45c7fc74cd41ece25121412eaa923c9b4a30b482c1347cf0",
        ),
    )
    classes = {
        "Airport": "Airport",
        "Beach": "Beach",
        "Bridge": "Bridge",
        "Commercial": "Commercial Area",
        "Desert": "Desert",
        "Farmland": "Farmland",
        "Forest": "Forest",
        "Industrial": "Industrial Area",
        "Meadow": "Meadow",
        "Mountain": "Mountain",
        "Park": "Park",
        "Parking": "Parking",
        "Pond": "Pond",
        "Port": "Port",
        "Residential": "Residential Area",
        "River": "River",
        "Viaduct": "Viaduct",
        "footballField": "Football Field",
        "railwayStation": "Railway Station",
    }
    episode_val = ("Beach", "Farmland", "Forest", "Park", "railwayStation")
    episode_test = ("Commercial", "Meadow", "Pond", "River", "Viaduct")
