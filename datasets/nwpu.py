from domainclip.data.dataset import Dataset
from domainclip.data.download import Source
from domainclip.registry import DATASETS


@DATASETS.register
class NWPU(Dataset):
    """NWPU-RESISC45: Google Earth scenes."""

    domain = "remote sensing"
    credit = "Cheng, Han and Lu (2017)"
    licence = "CC BY-NC 4.0"
    size = 31_500
    sources = (
        Source(
            "https://hf.co/datasets/isaaccorley/resisc45/resolve/883edc0eee77b2c84225472f10f126e3ed83fa6e/NWPU-RESISC45.zip",
            "md5:75206b2e16446591afa88e2628744886",
        ),
        Source("https://drive.google.com/uc?id=1DnPSU5nVSN7xv95bpZ3XQ0JhKXZOKgIv"),
    )
    classes = {
        "airplane": "airplane",
        "airport": "airport",
        "baseball_diamond": "baseball diamond",
        "basketball_court": "basketball court",
        "beach": "beach",
        "bridge": "bridge",
        "chaparral": "chaparral",
        "church": "church",
        "circular_farmland": "circular farmland",
        "cloud": "cloud",
        "commercial_area": "commercial area",
        "dense_residential": "dense residential area",
        "desert": "desert",
        "forest": "forest",
        "freeway": "freeway",
        "golf_course": "golf course",
        "ground_track_field": "ground track field",
        "harbor": "harbor",
        "industrial_area": "industrial area",
        "intersection": "intersection",
        "island": "island",
        "lake": "lake",
        "meadow": "meadow",
        "medium_residential": "medium residential area",
        "mobile_home_park": "mobile home park",
        "mountain": "mountain",
        "overpass": "overpass",
        "palace": "palace",
        "parking_lot": "parking lot",
        "railway": "railway",
        "railway_station": "railway station",
        "rectangular_farmland": "rectangular farmland",
        "river": "river",
        "roundabout": "roundabout",
        "runway": "runway",
        "sea_ice": "sea ice",
        "ship": "ship",
        "snowberg": "snowberg",
        "sparse_residential": "sparse residential area",
        "stadium": "stadium",
        "storage_tank": "storage tank",
        "tennis_court": "tennis court",
        "terrace": "terrace",
        "thermal_power_station": "thermal power station",
        "wetland": "wetland",
    }
    episode_val = (
        "commercial_area",
        "industrial_area",
        "overpass",
        "railway_station",
        "runway",
        "snowberg",
        "storage_tank",
        "tennis_court",
        "terrace",
        "thermal_power_station",
    )
    episode_test = (
        "airport",
        "basketball_court",
        "circular_farmland",
        "dense_residential",
        "forest",
        "ground_track_field",
        "intersection",
        "medium_residential",
        "parking_lot",
        "river",
    )
