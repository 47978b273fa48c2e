title: "Blend with class descriptions or a larger backbone, on UC Merced"
like: otat/table1
datasets: [ucm]
shots: [1, 5]
methods:
  Blend on SigLIP 2: {trainer: Blend, config: Blend/siglip2}
  Blend on SigLIP 2, described: {trainer: Blend, config: Blend/siglip2_described}
  Blend on ViT-L/14: {trainer: Blend, config: Blend/siglip2, settings: {MODEL.BACKBONE.NAME: ViT-L/14}}
