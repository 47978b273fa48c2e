# 5-way episodes. Blend is fitted to each episode's support images, and the training classes are not used.
EPISODES:
  WAYS: 5

DATALOADER:
  TEST:
    BATCH_SIZE: 100

INPUT:
  INTERPOLATION: "bicubic"
