title: "DCPL, Table 2: from MLRSNet to other data sets"
protocol: cross_dataset
source: mlrsnet
datasets: [mlrsnet, patternnet, rsscn7, aid, rsicd, ucm, whurs19, nwpu]
shots: [16]
seeds: [1, 2, 3]
average: true
methods:
  CoOp: {trainer: CoOp, config: CoOp/vit_b16_ep5_batch4_ctxv1}
  CoCoOp: {trainer: CoCoOp, config: CoCoOp/vit_b16_c4_ep5_batch4_ctxv1}
  MaPLe: {trainer: MaPLe}
  DCPL: {trainer: DCPL}
