title: "Every baseline on UC Merced, under the protocol of OTAT's Table 1"
like: otat/table1
published: otat/table1
datasets: [ucm]
shots: [1, 4, 16]
figure: shots
methods:
  Zero-shot: {trainer: ZeroshotCLIP, config: ZeroshotCLIP/vit_b16, shots: [1]}
  Linear probe: {trainer: LinearProbe}
  Tip-Adapter: {trainer: TipAdapter}
  LP++: {trainer: LPPlusPlus}
  Tip-Adapter-F: {trainer: TipAdapterF}
  CLIP-Adapter: {trainer: CLIP_Adapter, settings: {OPTIM.MAX_EPOCH: {2: 100, 8: 200}}}
  CoOp: {trainer: CoOp, settings: {OPTIM.MAX_EPOCH: {2: 100, 8: 200}}}
  CoCoOp: {trainer: CoCoOp}
  APPLeNet: {trainer: APPLeNet}
  CLIP-LoRA: {trainer: CLIP_LoRA}
  2SFS: {trainer: TwoStage}
  Full fine-tuning: {trainer: FullFineTuning}
