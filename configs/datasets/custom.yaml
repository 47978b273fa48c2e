DATASET:
  NAME: "Custom"
