title: "DCPL, Table 1: base to novel on remote-sensing images"
protocol: base2new
datasets: [mlrsnet, patternnet, rsscn7, aid, rsicd, ucm, whurs19, nwpu]
shots: [16]
seeds: [1, 2, 3]
average: true
methods:
  CLIP: {trainer: ZeroshotCLIP, config: ZeroshotCLIP/vit_b16_dcpl}
  CoOp: {trainer: CoOp, config: CoOp/vit_b16_ep5_batch4_ctxv1}
  CoCoOp: {trainer: CoCoOp, config: CoCoOp/vit_b16_c4_ep5_batch4_ctxv1}
  MaPLe: {trainer: MaPLe}
  DCPL (ViTAE): {trainer: DCPL, settings: {TRAINER.DCPL.ENCODER: vitae}}
  DCPL: {trainer: DCPL}
