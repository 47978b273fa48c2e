title: "DCPL, Table 5: visual control (VC) and language control (LC)"
like: dcpl/table1
datasets: [ucm]
methods:
  Baseline: {trainer: MaPLe}
  Baseline+VC: {trainer: DCPL, settings: {TRAINER.DCPL.LANGUAGE_CONTROL: False, TRAINER.DCPL.PERTURBATION: none}}
  Baseline+LC: {trainer: DCPL, settings: {TRAINER.DCPL.VISUAL_CONTROL: False, TRAINER.DCPL.PERTURBATION: none}}
  DCPL: {trainer: DCPL}
