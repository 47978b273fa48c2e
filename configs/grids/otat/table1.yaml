title: "OTAT, Table 1: few-shot accuracy on UC Merced and WHU-RS19"
protocol: fewshot
datasets: [ucm, whurs19]
shots: [1, 2, 4, 5, 8, 16, 32]
seeds: [1, 2, 3]
figure: shots
methods:
  OTAT (5-way): {trainer: OTAT, config: OTAT/vit_b16_5way, protocol: episodes, shots: [1, 5]}
  OTAT (5-way; 12V-12T): {trainer: OTAT, config: OTAT/vit_b16_5way_all_blocks, protocol: episodes, shots: [1]}
  Zero-shot: {trainer: ZeroshotCLIP, config: ZeroshotCLIP/vit_b16, shots: [1]}
  Full fine-tuning: {trainer: FullFineTuning}
  Linear probe: {trainer: LinearProbe}
  CoOp: {trainer: CoOp, settings: {OPTIM.MAX_EPOCH: {2: 100, 8: 200}}} # from so many shots on
  CoCoOp: {trainer: CoCoOp}
  MaPLe: {trainer: MaPLe}
  Tip-Adapter-F: {trainer: TipAdapterF}
  CLIP-Adapter: {trainer: CLIP_Adapter, settings: {OPTIM.MAX_EPOCH: {2: 100, 8: 200}}}
  LP++: {trainer: LPPlusPlus}
  OTAT: {trainer: OTAT}
  OTAT (12V-12T): {trainer: OTAT, config: OTAT/vit_b16_ep50_all_blocks, shots: [1, 5]}
