from domainclip.data.dataset import Dataset
from domainclip.data.download import Source
from domainclip.registry import DATASETS


@DATASETS.register
class UCM(Dataset):
    """UC Merced Land Use: aerial images from the USGS."""

    domain = "remote sensing"
    credit = "Yang and Newsam (2010)"
    licence = "public domain"
    size = 2100
    sources = (
        Source(
            "https://hf.co/datasets/torchgeo/ucmerced/resolve/7c5ef3454d9b1cccfa7ccde0c01fc8f00a45909a/UCMerced_LandUse.zip",
            "md5:5b7ec56793786b6dc8a908e8854ac0e4",
        ),
        Source(
            "http://weegee.vision.ucmerced.edu/datasets/UCMerced_LandUse.zip",
            "sha256:06c539ef28703a58fb07bd2837991ac7c48b813b00bb12ac197efd813a18daeb",
        ),
    )
    classes = {
        "agricultural": "agricultural land",
        "airplane": "airplane",
        "baseballdiamond": "baseball diamond",
        "beach": "beach",
        "buildings": "buildings",
        "chaparral": "chaparral",
        "denseresidential": "dense residential area",
        "forest": "forest",
        "freeway": "freeway",
        "golfcourse": "golf course",
        "harbor": "harbor",
        "intersection": "intersection",
        "mediumresidential": "medium residential area",
        "mobilehomepark": "mobile home park",
        "overpass": "overpass",
        "parkinglot": "parking lot",
        "river": "river",
        "runway": "runway",
        "sparseresidential": "sparse residential area",
        "storagetanks": "storage tanks",
        "tenniscourt": "tennis court",
    }
    episode_val = ("airplane", "forest", "intersection", "runway", "storagetanks")
    episode_test = ("beach", "golfcourse", "mobilehomepark", "river", "sparseresidential", "tenniscourt")
