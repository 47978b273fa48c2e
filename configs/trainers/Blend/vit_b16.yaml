# Blend has no training steps, and makes its own views.
DATALOADER:
  TEST:
    BATCH_SIZE: 100

INPUT:
  INTERPOLATION: "bicubic"
