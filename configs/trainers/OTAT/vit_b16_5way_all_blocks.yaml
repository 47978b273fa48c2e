# 5-way episodes with adapters in every block, as the text of the paper has them, and the paper's learning rate.
EPISODES:
  WAYS: 5
  PER_EPOCH: 15

DATALOADER:
  TEST:
    BATCH_SIZE: 100

INPUT:
  INTERPOLATION: "bicubic"
  TRANSFORMS: ["random_resized_crop", "random_flip", "normalize"]
  RRCROP_SCALE: (0.5, 1.0)

OPTIM:
  NAME: "adamw"
  LR: 0.001
  MAX_EPOCH: 4
  LR_SCHEDULER: "cosine"

TEST:
  FINAL_MODEL: "best_val"

TRAINER:
  OTAT:
    PROTOTYPE_WEIGHT: 0.25
