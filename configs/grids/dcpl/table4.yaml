title: "DCPL, Table 4: base to novel on medical images"
like: dcpl/table1
datasets: [btmri, chmnist, ccbtm]
average: true
methods:
  CLIP: {trainer: ZeroshotCLIP, config: ZeroshotCLIP/vit_b16_dcpl}
  CoOp: {trainer: CoOp, config: CoOp/vit_b16_ep5_batch4_ctxv1}
  CoCoOp: {trainer: CoCoOp, config: CoCoOp/vit_b16_c4_ep5_batch4_ctxv1}
  MaPLe: {trainer: MaPLe}
  DCPL: {trainer: DCPL}
