# The full-way recipe as the paper's text has it, with adapters in every block.
# The augmentation, the weight decay and the partial batch are ours.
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
