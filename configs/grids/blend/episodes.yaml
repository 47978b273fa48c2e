title: "Blend on the 5-way episodes of OTAT's Table 1"
protocol: episodes
datasets: [ucm, whurs19]
shots: [1, 5]
seeds: [1, 2, 3]
methods:
  Blend: {trainer: Blend, config: Blend/vit_b16_5way}
