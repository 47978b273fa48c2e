# Zero-shot CLIP with its usual template.
DATALOADER:
  TEST:
    BATCH_SIZE: 100

INPUT:
  INTERPOLATION: "bicubic"
