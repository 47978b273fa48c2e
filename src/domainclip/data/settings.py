"""The config keys of the data layer, with their defaults."""

DEFAULTS: dict[str, object] = {
    "DATASET.ROOT": "data",
    "DATASET.NAME": "",
    "DATASET.NUM_SHOTS": -1,  # -1 takes every training image
    "DATASET.SUBSAMPLE_CLASSES": "all",
    "DATASET.SPLIT": (0.5, 0.2, 0.3),  # shares of train, val and test in each class
    "DATASET.SPLIT_SEED": 0,
}

# These say where files are, not what they hold: a run goes on after its data has moved.
LOCATIONS = {"DATASET.ROOT"}
