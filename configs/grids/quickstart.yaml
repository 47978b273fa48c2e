# A first look, sized for a few minutes on two CPU cores: a smaller CLIP, a short training and few test images.
title: "Accuracy on unseen images (%), after learning from a few images per class"
protocol: fewshot
datasets: [digits]
shots: [8]
seeds: [1]
settings:
  MODEL.BACKBONE.NAME: ViT-B/32
  DATASET.MOST_TEST_IMAGES: 20
  INPUT.TRANSFORMS: [normalize] # the recipes' crops and flips would ruin a digit
methods:
  Zero-shot CLIP: {trainer: ZeroshotCLIP, config: ZeroshotCLIP/vit_b16}
  DCPL: {trainer: DCPL, settings: {TRAINER.DCPL.ENCODER_SIZE: 112}}
  OTAT: {trainer: OTAT, settings: {OPTIM.MAX_EPOCH: 5, DATALOADER.TRAIN_X.BATCH_SIZE: 8}}
  Blend (the default of fit): {trainer: Blend}
