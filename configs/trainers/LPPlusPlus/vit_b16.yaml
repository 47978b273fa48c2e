# The step is chosen on as many validation images as there are shots.
DATASET:
  MOST_VAL_SHOTS: -1

DATALOADER:
  TEST:
    BATCH_SIZE: 100

INPUT:
  INTERPOLATION: "bicubic"
  TRANSFORMS: ["random_resized_crop", "random_flip", "normalize"]
  RRCROP_SCALE: (0.5, 1.0)
