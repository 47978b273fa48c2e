# 5-way episodes. The paper gives no recipe for them. The epoch that is best on the validation classes is kept.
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
  LR: 0.0001
  MAX_EPOCH: 4
  LR_SCHEDULER: "cosine"

TEST:
  FINAL_MODEL: "best_val"

TRAINER:
  OTAT:
    IMAGE_ADAPTERS: 6
    TEXT_ADAPTERS: 6
    PROTOTYPE_WEIGHT: 0.25
