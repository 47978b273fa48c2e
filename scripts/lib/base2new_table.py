"""Print base, novel and harmonic mean for pairs of run folders: BASE NOVEL [BASE NOVEL]..."""

import json
import sys
from pathlib import Path
from statistics import harmonic_mean

from tabulate import tabulate

results = [json.loads(Path(folder, "results.json").read_bytes()) for folder in sys.argv[1:]]
rows = []
for base, novel in zip(results[::2], results[1::2], strict=True):
    accuracies = [base["accuracy"], novel["accuracy"]]
    rows.append([base["trainer"], base["encoder"], *accuracies, harmonic_mean(accuracies)])
print(f"\n{tabulate(rows, [results[0]['dataset'], 'encoder', 'base', 'novel', 'harmonic mean'], floatfmt='.1f')}")
