title: "Blend from base to novel on EuroSAT, with 200 test images a class"
like: blend/base2new
datasets: [eurosat]
settings: {DATASET.MOST_TEST_IMAGES: 200}
methods:
  Blend on SigLIP 2: {trainer: Blend, config: Blend/siglip2}
  Blend on SigLIP 2, described: {trainer: Blend, config: Blend/siglip2_described}
  Blend on ViT-L/14: {trainer: Blend, config: Blend/siglip2, settings: {MODEL.BACKBONE.NAME: ViT-L/14}}
