DATASET:
  NAME: "PatternNet"
