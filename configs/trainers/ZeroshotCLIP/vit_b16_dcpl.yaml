# Zero-shot CLIP with the template of the DCPL paper.
INPUT:
  INTERPOLATION: "bicubic"

TRAINER:
  ZEROSHOTCLIP:
    TEMPLATE: "a photo of {}."
