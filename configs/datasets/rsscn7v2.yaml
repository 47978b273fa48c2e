DATASET:
  NAME: "RSSCN7"
  TEST_ON_ALL: True
  CLASS_NAMES: ["dRiverLake=River Lake"]  # as in DCPL's Table 3
