title: "OTAT, Table 8: from NWPU-RESISC45 to other data sets"
protocol: transfer
source: nwpu
datasets: [nwpu, ucm, whurs19, aid]
shots: [5]
seeds: [1, 2, 3]
methods:
  CoOp: {trainer: CoOp, settings: {OPTIM.MAX_EPOCH: {2: 100, 8: 200}}}
  CoCoOp: {trainer: CoCoOp}
  CLIP-Adapter: {trainer: CLIP_Adapter, settings: {OPTIM.MAX_EPOCH: {2: 100, 8: 200}}}
  APPLeNet: {trainer: APPLeNet}
  OTAT: {trainer: OTAT}
