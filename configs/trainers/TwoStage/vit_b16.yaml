# The authors' one recipe for all data sets.
DATALOADER:
  TRAIN_X:
    BATCH_SIZE: 32
    DROP_LAST: False
  TEST:
    BATCH_SIZE: 100

INPUT:
  INTERPOLATION: "bicubic"
  TRANSFORMS: ["random_resized_crop", "random_flip", "normalize"]

OPTIM:
  NAME: "adamw"
  LR: 0.0002
  MIN_LR: 1e-6
  WEIGHT_DECAY: 0.01
  STEPS_PER_SHOT: 300
  LR_SCHEDULER: "cosine_per_step"
  RESTART_AT: 0.6 # the second stage starts here
