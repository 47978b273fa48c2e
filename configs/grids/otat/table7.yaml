title: "OTAT, Table 7: the weight of the entropy"
like: otat/table4
methods:
  zeta 0.01: {trainer: OTAT, settings: {TRAINER.OTAT.ZETA: 0.01}}
  zeta 0.05: {trainer: OTAT, settings: {TRAINER.OTAT.ZETA: 0.05}}
  zeta 0.1: {trainer: OTAT}
  zeta 0.15: {trainer: OTAT, settings: {TRAINER.OTAT.ZETA: 0.15}}
  zeta 0.2: {trainer: OTAT, settings: {TRAINER.OTAT.ZETA: 0.2}}
  zeta 0.5: {trainer: OTAT, settings: {TRAINER.OTAT.ZETA: 0.5}}
