title: "OTAT, Table 6: the weight of the EAW loss"
like: otat/table4
methods:
  nu 0.01: {trainer: OTAT, settings: {TRAINER.OTAT.NU: 0.01}}
  nu 0.04: {trainer: OTAT, settings: {TRAINER.OTAT.NU: 0.04}}
  nu 0.08: {trainer: OTAT}
  nu 0.12: {trainer: OTAT, settings: {TRAINER.OTAT.NU: 0.12}}
  nu 0.16: {trainer: OTAT, settings: {TRAINER.OTAT.NU: 0.16}}
  nu 0.2: {trainer: OTAT, settings: {TRAINER.OTAT.NU: 0.2}}
