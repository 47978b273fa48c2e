title: "DCPL, Figure 3: with and without noise"
like: dcpl/table1
average: true
figure: bars
methods:
  Without noise: {trainer: DCPL, settings: {TRAINER.DCPL.PERTURBATION: none}}
  DCPL: {trainer: DCPL}
