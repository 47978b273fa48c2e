title: "DCPL, Table 6: ways against overfitting"
like: dcpl/table5
methods:
  Baseline: {trainer: MaPLe}
  Dropout 0.3: {trainer: DCPL, settings: {TRAINER.DCPL.PERTURBATION: dropout}}
  Dropout 0.5: {trainer: DCPL, settings: {TRAINER.DCPL.PERTURBATION: dropout, TRAINER.DCPL.PERTURBATION_RATE: 0.5}}
  Mutation 0.05: {trainer: DCPL, settings: {TRAINER.DCPL.PERTURBATION: mutation, TRAINER.DCPL.PERTURBATION_RATE: 0.05}}
  Mutation 0.1: {trainer: DCPL, settings: {TRAINER.DCPL.PERTURBATION: mutation, TRAINER.DCPL.PERTURBATION_RATE: 0.1}}
  DCPL: {trainer: DCPL}
