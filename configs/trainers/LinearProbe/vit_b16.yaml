# No augmentation. The regularisation is chosen on min(shots, 4) validation images of a class.
DATALOADER:
  TEST:
    BATCH_SIZE: 100

INPUT:
  INTERPOLATION: "bicubic"
