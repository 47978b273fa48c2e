# The default of `domainclip fit`. It was chosen on validation images of overhead and medical data sets.
MODEL:
  BACKBONE:
    NAME: "SigLIP2"

DATALOADER:
  TEST:
    BATCH_SIZE: 32

TRAINER:
  BLEND:
    DEPTHS: (4, 6, 8, 10)
    STATISTICS: "by_domain"
    STANDARDISE: True
    RIDGE: 0.15
    COSINE_WEIGHT: 4.0
    PROBABILITY_WEIGHT: 0.2
    BALANCE_CLASSES: True
    BAND_WEIGHT: 0.35
