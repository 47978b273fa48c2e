"""The config keys of the data layer, with their defaults."""

DEFAULTS: dict[str, object] = {
    "DATASET.ROOT": "data",
    "DATASET.NAME": "",
    "DATASET.PATH": "",  # a folder or a CSV file, in place of <ROOT>/<name>
    "DATASET.CLASS_NAMES": (),  # "label=name in the prompt", for the classes to rename
    "DATASET.NUM_SHOTS": -1,  # -1 takes every training image
    "DATASET.MOST_VAL_SHOTS": 4,  # a class keeps as many validation images as shots, up to this; -1 sets no limit
    "DATASET.FULL_VAL": False,  # keep the whole validation part instead
    "DATASET.SUBSAMPLE_CLASSES": "all",
    "DATASET.SPLIT": (0.5, 0.2, 0.3),  # shares of train, val and test in each class
    "DATASET.LEAST_TRAIN_IMAGES": 0,  # a class gives no image to val or test until train has this many
    "DATASET.MOST_TEST_IMAGES": 0,  # of a class; 0 sets no limit
    "DATASET.SPLIT_SEED": 0,
    "DATASET.SPLIT_BY": "group",  # "file" lets copies of one image fall on both sides, as in the papers
    "DATASET.SPLIT_FILE": "",  # a CoOp-style split JSON
    "DATASET.TEST_ON_ALL": False,  # every image is a test image: DCPL's "v2" evaluation
    "INPUT.BANDS": (),  # the bands shown as red, green and blue (or one, as grey), counted from 1
    "INPUT.VALUE_RANGE": (),  # the values shown as black and white in images of more than 8 bits
}

# These say where files are, not what they hold: a run goes on after its data has moved.
LOCATIONS = {"DATASET.ROOT", "DATASET.PATH", "DATASET.SPLIT_FILE"}
