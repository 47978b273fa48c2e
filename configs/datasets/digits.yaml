DATASET:
  NAME: "Digits"
