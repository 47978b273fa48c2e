from domainclip.data.dataset import Dataset
from domainclip.data.download import Source
from domainclip.registry import DATASETS


@DATASETS.register
class PatternNet(Dataset):
    """PatternNet: scenes of US cities."""

    domain = "remote sensing"
    credit = "Zhou et al. (2018)"
    licence = "CC BY 4.0"
    size = 30_400
    sources = (
        Source(
            "https://hf.co/datasets/torchgeo/PatternNet/resolve/2dbd901b00e301967a5c5146b25454f5d3455ad0/PatternNet.zip",
            "md5:96d54b3224c5350a98d55d5a7e6984ad",
        ),
        Source("https://drive.google.com/uc?id=127lxXYqzO6Bd0yZhvEbgIfz95HaEnr9K"),
    )
    classes = {
        "airplane": "airplane",
        "baseball_field": "baseball field",
        "basketball_court": "basketball court",
        "beach": "beach",
        "bridge": "bridge",
        "cemetery": "cemetery",
        "chaparral": "chaparral",
        "christmas_tree_farm": "christmas tree farm",
        "closed_road": "closed road",
        "coastal_mansion": "coastal mansion",
        "crosswalk": "crosswalk",
        "dense_residential": "dense residential area",
        "ferry_terminal": "ferry terminal",
        "football_field": "football field",
        "forest": "forest",
        "freeway": "freeway",
        "golf_course": "golf course",
        "harbor": "harbor",
        "intersection": "intersection",
        "mobile_home_park": "mobile home park",
        "nursing_home": "nursing home",
        "oil_gas_field": "oil gas field",
        "oil_well": "oil well",
        "overpass": "overpass",
        "parking_lot": "parking lot",
        "parking_space": "parking space",
        "railway": "railway",
        "river": "river",
        "runway": "runway",
        "runway_marking": "runway marking",
        "shipping_yard": "shipping yard",
        "solar_panel": "solar panel",
        "sparse_residential": "sparse residential area",
        "storage_tank": "storage tank",
        "swimming_pool": "swimming pool",
        "tennis_court": "tennis court",
        "transformer_station": "transformer station",
        "wastewater_treatment_plant": "wastewater treatment plant",
    }
