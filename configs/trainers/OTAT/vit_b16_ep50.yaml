# The full-way recipe of the OTAT paper. The augmentation, the weight decay and the partial batch are ours.
# So are the adapters' places and the prototypes in the prediction, which were chosen on validation images.
DATALOADER:
  TRAIN_X:
    BATCH_SIZE: 64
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
  MAX_EPOCH: 50
  LR_SCHEDULER: "cosine"

TRAINER:
  OTAT:
    IMAGE_ADAPTERS: 6
    TEXT_ADAPTERS: 6
    PROTOTYPE_WEIGHT: 0.25
