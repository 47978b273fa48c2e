# Ours: the OTAT paper gives no settings for this row. The batch and the epochs are those of its own method.
# The learning rate was chosen on validation images.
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
  LR: 2e-6
  WEIGHT_DECAY: 0.1
  DECAY_VECTORS: False
  MAX_EPOCH: 50
  LR_SCHEDULER: "cosine"
  WARMUP_EPOCH: 1
  WARMUP_TYPE: "constant"
  WARMUP_CONS_LR: 1e-6

TRAIN:
  RESUME_SECONDS: 300.0 # the state takes 1.8 GB
