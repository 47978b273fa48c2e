title: "OTAT, Table 3: the OT loss (OTO), the OTA structure and the EAW loss"
protocol: fewshot
datasets: [ucm, whurs19, nwpu, aid]
shots: [5]
seeds: [1, 2, 3]
methods:
  Baseline:
    trainer: OTAT
    settings: {TRAINER.OTAT.OT_LOSS: False, TRAINER.OTAT.OTA_STRUCTURE: False, TRAINER.OTAT.EAW_LOSS: False}
  OTO: {trainer: OTAT, settings: {TRAINER.OTAT.OTA_STRUCTURE: False, TRAINER.OTAT.EAW_LOSS: False}}
  OTA + OTO: {trainer: OTAT, settings: {TRAINER.OTAT.EAW_LOSS: False}}
  OTA + OTO + EAW: {trainer: OTAT}
