# The epoch, alpha and beta are chosen on the whole validation part. The authors' code takes the epoch on the test part.
DATASET:
  FULL_VAL: True

DATALOADER:
  TRAIN_X:
    BATCH_SIZE: 256
    DROP_LAST: False
  TEST:
    BATCH_SIZE: 100

INPUT:
  INTERPOLATION: "bicubic"
  TRANSFORMS: ["random_resized_crop", "random_flip", "normalize"]
  RRCROP_SCALE: (0.5, 1.0)

OPTIM:
  NAME: "adamw"
  LR: 0.001
  ADAM_EPS: 1e-4
  WEIGHT_DECAY: 0.01
  MAX_EPOCH: 20
  LR_SCHEDULER: "cosine_per_step"

TEST:
  FINAL_MODEL: "best_val"
