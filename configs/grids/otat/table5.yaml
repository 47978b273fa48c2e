title: "OTAT, Table 5: the weight of the OT loss"
like: otat/table4
methods:
  xi 0.01:
    trainer: OTAT
    settings: {TRAINER.OTAT.XI: 0.01, TRAINER.OTAT.OTA_STRUCTURE: False, TRAINER.OTAT.EAW_LOSS: False}
  xi 0.1:
    trainer: OTAT
    settings: {TRAINER.OTAT.XI: 0.1, TRAINER.OTAT.OTA_STRUCTURE: False, TRAINER.OTAT.EAW_LOSS: False}
  xi 1:
    trainer: OTAT
    settings: {TRAINER.OTAT.OTA_STRUCTURE: False, TRAINER.OTAT.EAW_LOSS: False}
  xi 2:
    trainer: OTAT
    settings: {TRAINER.OTAT.XI: 2, TRAINER.OTAT.OTA_STRUCTURE: False, TRAINER.OTAT.EAW_LOSS: False}
  xi 5:
    trainer: OTAT
    settings: {TRAINER.OTAT.XI: 5, TRAINER.OTAT.OTA_STRUCTURE: False, TRAINER.OTAT.EAW_LOSS: False}
  xi 10:
    trainer: OTAT
    settings: {TRAINER.OTAT.XI: 10, TRAINER.OTAT.OTA_STRUCTURE: False, TRAINER.OTAT.EAW_LOSS: False}
