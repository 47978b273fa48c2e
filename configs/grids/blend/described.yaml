title: "Blend with a description of each class, under the protocol of OTAT's Table 1"
like: otat/table1
datasets: [ucm]
shots: [1, 5]
methods:
  Blend on SigLIP 2: {trainer: Blend, config: Blend/siglip2}
  Blend on SigLIP 2, described: {trainer: Blend, config: Blend/siglip2_described}
