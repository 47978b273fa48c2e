DATASET:
  NAME: "PatternNet"
  TEST_ON_ALL: True
