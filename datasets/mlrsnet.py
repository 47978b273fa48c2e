from domainclip.data.dataset import Dataset
from domainclip.data.download import Source
from domainclip.registry import DATASETS


@DATASETS.register
class MLRSNet(Dataset):
    """MLRSNet, by its 46 scene folders. Its 60 further labels are not used."""

    domain = "remote sensing"
    credit = "Qi et al. (2020)"
    licence = "unconfirmed"
    size = 109_161
    sources = (
        Source("https://github.com/cugbrs/MLRSNet/archive/ed8afc6e89f54dd550f7c3a17564ada86ece892c.zip"),
        Source("https://www.kaggle.com/datasets/fes2255/mlrsnet"),
    )
    classes = {
        "airplane": "airplane",
        "airport": "airport",
        "bareland": "bareland",
        "baseball_diamond": "baseball diamond",
        "basketball_court": "basketball court",
        "beach": "beach",
        "bridge": "bridge",
        "chaparral": "chaparral",
        "cloud": "cloud",
        "commercial_area": "commercial area",
        "dense_residential_area": "dense residential area",
        "desert": "desert",
        "eroded_farmland": "eroded farmland",
        "farmland": "farmland",
        "forest": "forest",
        "freeway": "freeway",
        "golf_course": "golf course",
        "ground_track_field": "ground track field",
        "harbor&port": "harbor and port",
        "industrial_area": "industrial area",
        "intersection": "intersection",
        "island": "island",
        "lake": "lake",
        "meadow": "meadow",
        "mobile_home_park": "mobile home park",
        "mountain": "mountain",
        "overpass": "overpass",
        "park": "park",
        "parking_lot": "parking lot",
        "parkway": "parkway",
        "railway": "railway",
        "railway_station": "railway station",
        "river": "river",
        "roundabout": "roundabout",
        "shipping_yard": "shipping yard",
        "snowberg": "snowberg",
        "sparse_residential_area": "sparse residential area",
        "stadium": "stadium",
        "storage_tank": "storage tank",
        "swimmimg_pool": "swimming pool",
        "tennis_court": "tennis court",
        "terrace": "terrace",
        "transmission_tower": "transmission tower",
        "vegetable_greenhouse": "vegetable greenhouse",
        "wetland": "wetland",
        "wind_turbine": "wind turbine",
    }
    aliases = {"swimming_pool": "swimmimg_pool"}  # the official release has the typo
