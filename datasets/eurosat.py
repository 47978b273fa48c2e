from domainclip.data.dataset import Dataset
from domainclip.data.download import Source
from domainclip.registry import DATASETS


@DATASETS.register
class EuroSAT(Dataset):
    """EuroSAT's RGB version: Sentinel-2 chips of 64 x 64 pixels. The order and the names are CoOp's."""

    domain = "remote sensing"
    credit = "Helber et al. (2019)"
    licence = "MIT"
    size = 27_000
    sources = (
        Source("https://zenodo.org/records/7711810/files/EuroSAT_RGB.zip", "md5:f46e308c4d50d4bf32fedad2d3d62f3b"),
        Source("http://madm.dfki.de/files/sentinel/EuroSAT.zip", "md5:c8fa014336c82ac7804f0398fcb19387"),
    )
    classes = {
        "AnnualCrop": "Annual Crop Land",
        "Forest": "Forest",
        "HerbaceousVegetation": "Herbaceous Vegetation Land",
        "Highway": "Highway or Road",
        "Industrial": "Industrial Buildings",
        "Pasture": "Pasture Land",
        "PermanentCrop": "Permanent Crop Land",
        "Residential": "Residential Buildings",
        "River": "River",
        "SeaLake": "Sea or Lake",
    }
