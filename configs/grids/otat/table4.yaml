title: "OTAT, Table 4: the transport cost"
like: otat/table3
datasets: [ucm]
train_time: true
methods:
  Constant:
    trainer: OTAT
    settings: {TRAINER.OTAT.COST: constant, TRAINER.OTAT.OTA_STRUCTURE: False, TRAINER.OTAT.EAW_LOSS: False}
  Euclidean:
    trainer: OTAT
    settings: {TRAINER.OTAT.COST: euclidean, TRAINER.OTAT.OTA_STRUCTURE: False, TRAINER.OTAT.EAW_LOSS: False}
  Cosine: {trainer: OTAT, settings: {TRAINER.OTAT.OTA_STRUCTURE: False, TRAINER.OTAT.EAW_LOSS: False}}
