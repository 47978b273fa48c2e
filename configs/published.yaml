# The figures that the papers print, in percent unless the column says otherwise. ~ is an empty cell.
# DCPL: Cao et al., AAAI 2024. OTAT: arXiv:2503.14938. A row that no grid runs is one that the paper quotes.

dcpl/table1:
  - columns: [base, novel, HM]
    rows:
      CLIP:
        average: [71.19, 71.33, 70.63]
        mlrsnet: [64.50, 60.30, 62.33]
        patternnet: [70.60, 62.60, 66.36]
        rsscn7: [66.70, 95.30, 78.48]
        aid: [73.50, 70.40, 71.92]
        rsicd: [71.50, 60.20, 65.37]
        ucm: [80.60, 68.00, 73.77]
        whurs19: [73.10, 90.80, 80.99]
        nwpu: [69.00, 63.00, 65.87]
      CoOp:
        average: [87.61, 70.84, 78.03]
        mlrsnet: [79.37, 58.90, 67.62]
        patternnet: [87.30, 64.20, 73.99]
        rsscn7: [84.80, 89.13, 86.91]
        aid: [87.63, 70.37, 78.06]
        rsicd: [88.43, 60.20, 71.63]
        ucm: [93.60, 74.53, 82.98]
        whurs19: [95.20, 82.40, 88.34]
        nwpu: [84.53, 66.97, 74.73]
      CoCoOp:
        average: [91.82, 68.98, 78.43]
        mlrsnet: [83.30, 59.50, 69.42]
        patternnet: [93.70, 59.90, 73.08]
        rsscn7: [90.97, 90.00, 90.48]
        aid: [92.63, 65.73, 76.89]
        rsicd: [92.37, 58.80, 71.86]
        ucm: [95.23, 71.57, 81.72]
        whurs19: [97.10, 77.00, 85.89]
        nwpu: [89.27, 69.37, 78.07]
      MaPLe:
        average: [93.12, 71.71, 80.42]
        mlrsnet: [85.23, 59.60, 70.15]
        patternnet: [95.30, 57.90, 72.03]
        rsscn7: [91.67, 93.70, 92.67]
        aid: [92.73, 74.57, 82.66]
        rsicd: [93.93, 56.27, 70.38]
        ucm: [97.70, 70.90, 82.17]
        whurs19: [97.70, 88.03, 92.61]
        nwpu: [90.70, 72.70, 80.71]
      DCPL (ViTAE):
        average: [93.07, 73.79, 81.81]
        mlrsnet: [86.30, 58.47, 69.71]
        patternnet: [95.33, 62.07, 75.19]
        rsscn7: [87.87, 92.13, 89.95]
        aid: [93.33, 75.13, 83.25]
        rsicd: [94.93, 62.83, 75.61]
        ucm: [97.00, 75.43, 84.87]
        whurs19: [98.80, 91.10, 94.79]
        nwpu: [90.97, 73.23, 81.14]
      DCPL:
        average: [93.77, 75.81, 83.36]
        mlrsnet: [87.05, 59.30, 70.54]
        patternnet: [95.93, 64.60, 77.21]
        rsscn7: [91.67, 95.37, 93.48]
        aid: [92.90, 76.03, 83.62]
        rsicd: [95.03, 64.64, 76.94]
        ucm: [98.00, 80.00, 88.09]
        whurs19: [98.77, 93.70, 96.17]
        nwpu: [90.80, 72.80, 80.81]

dcpl/table2:
  - columns: [16-shot]
    rows:
      CoOp:
        mlrsnet: [72.53]
        patternnet: [66.97]
        rsscn7: [69.03]
        aid: [67.30]
        rsicd: [63.50]
        ucm: [77.57]
        whurs19: [85.47]
        nwpu: [70.43]
        average: [71.60]
      CoCoOp:
        mlrsnet: [71.70]
        patternnet: [65.67]
        rsscn7: [68.80]
        aid: [66.63]
        rsicd: [62.57]
        ucm: [76.40]
        whurs19: [85.33]
        nwpu: [70.30]
        average: [70.92]
      MaPLe:
        mlrsnet: [76.83]
        patternnet: [68.53]
        rsscn7: [71.43]
        aid: [65.13]
        rsicd: [59.53]
        ucm: [79.90]
        whurs19: [85.23]
        nwpu: [72.80]
        average: [72.42]
      DCPL:
        mlrsnet: [77.73]
        patternnet: [67.13]
        rsscn7: [71.60]
        aid: [68.73]
        rsicd: [64.17]
        ucm: [78.50]
        whurs19: [86.97]
        nwpu: [72.87]
        average: [73.46]

dcpl/table3:
  - columns: [16-shot]
    rows:
      CoOp:
        mlrsnet: [72.53]
        patternnetv2: [66.97]
        rsscn7v2: [69.07]
        aidv2: [67.13]
        rsicdv2: [64.27]
        ucmv2: [77.40]
        whurs19v2: [85.20]
        nwpuv2: [71.17]
        average: [71.72]
      CoCoOp:
        mlrsnet: [71.70]
        patternnetv2: [65.57]
        rsscn7v2: [69.37]
        aidv2: [67.13]
        rsicdv2: [62.73]
        ucmv2: [75.70]
        whurs19v2: [84.83]
        nwpuv2: [70.97]
        average: [71.00]
      MaPLe:
        mlrsnet: [76.83]
        patternnetv2: [68.03]
        rsscn7v2: [72.50]
        aidv2: [64.90]
        rsicdv2: [59.73]
        ucmv2: [78.93]
        whurs19v2: [83.07]
        nwpuv2: [73.17]
        average: [72.15]
      DCPL:
        mlrsnet: [77.73]
        patternnetv2: [68.27]
        rsscn7v2: [72.10]
        aidv2: [68.33]
        rsicdv2: [64.57]
        ucmv2: [77.30]
        whurs19v2: [85.80]
        nwpuv2: [73.37]
        average: [73.43]

dcpl/table4:
  - columns: [base, novel, HM]
    rows:
      CLIP: {average: [49.83, 41.83, 45.18]}
      CoOp: {average: [51.59, 43.77, 46.81]}
      CoCoOp: {average: [64.45, 43.16, 49.45]}
      MaPLe: {average: [62.39, 44.40, 49.01]}
      DCPL: {average: [66.11, 48.75, 53.08]}

dcpl/table5:
  - columns: [base, novel, HM]
    rows:
      Baseline: {ucm: [97.70, 70.90, 82.17]}
      Baseline+VC: {ucm: [97.80, 76.43, 85.80]}
      Baseline+LC: {ucm: [97.60, 73.33, 83.74]}
      DCPL: {ucm: [98.00, 80.00, 88.09]}

dcpl/table6:
  - columns: [base, novel, HM]
    rows:
      Baseline: {ucm: [97.70, 70.90, 82.17]}
      Dropout 0.3: {ucm: [97.78, 77.83, 86.67]}
      Dropout 0.5: {ucm: [97.30, 77.67, 86.38]}
      Mutation 0.05: {ucm: [97.60, 71.67, 82.65]}
      Mutation 0.1: {ucm: [97.20, 71.57, 82.44]}
      DCPL: {ucm: [98.00, 80.00, 88.09]}

otat/table1:
  - columns: [5-way 1-shot, 5-way 5-shot]
    rows:
      SCL-MLNet: {ucm: [51.37, 68.09], whurs19: [63.36, 77.62]}
      TSC: {ucm: [55.11, 69.20], whurs19: [70.99, 82.18]}
      MPCL-Net: {ucm: [56.46, 76.57], whurs19: [61.84, 80.34]}
      TDNet: {whurs19: [64.24, 84.15]}
      TeAW: {ucm: [56.94, 77.50]}
      ACL-Net: {ucm: [59.74, 74.89], whurs19: [78.30, 90.43]}
      OTAT (5-way): {ucm: [96.90, 99.11], whurs19: [95.79, 98.53]}
  - columns: [1-shot, 2-shot, 4-shot, 5-shot, 8-shot, 16-shot, 32-shot]
    rows:
      Zero-shot: {ucm: [65.81, ~, ~, ~, ~, ~, ~], whurs19: [71.40, ~, ~, ~, ~, ~, ~]}
      Full fine-tuning:
        ucm: [82.86, 83.43, 92.29, 92.38, 92.95, 96.38, 96.67]
        whurs19: [93.19, 94.94, 96.50, 98.64, 98.64, 99.22, 99.42]
      Linear probe:
        ucm: [63.32, 76.29, 85.53, 87.52, 90.32, 93.02, 93.51]
        whurs19: [79.98, 90.19, 94.30, 96.07, 97.30, 97.65, 97.67]
      CoOp:
        ucm: [76.10, 83.52, 86.38, 88.76, 91.24, 95.14, 96.57]
        whurs19: [87.94, 91.44, 95.14, 96.30, 96.11, 97.86, 97.28]
      CoCoOp:
        ucm: [74.10, 78.19, 82.10, 85.14, 87.52, 89.05, 91.81]
        whurs19: [87.94, 90.08, 94.16, 93.39, 95.72, 96.89, 95.91]
      MaPLe:
        ucm: [64.83, 74.51, 74.70, 75.11, 79.05, 83.87, 85.46]
        whurs19: [80.67, 82.36, 86.45, 87.03, 91.96, 93.32, 94.94]
      Tip-Adapter-F:
        ucm: [78.67, 82.10, 85.90, 86.19, 88.67, 92.95, 95.05]
        whurs19: [92.02, 92.83, 96.50, 96.69, 96.50, 97.47, 98.64]
      CLIP-Adapter:
        ucm: [69.71, 71.05, 75.43, 77.52, 81.24, 83.33, 90.19]
        whurs19: [76.46, 78.21, 85.02, 83.46, 91.44, 94.75, 94.36]
      RemoteCLIP: {whurs19: [40.88, ~, 60.88, ~, 80.75, 89.45, 93.38]}
      LP++:
        ucm: [78.76, 84.53, 88.32, 88.58, 91.21, 93.36, 93.63]
        whurs19: [90.58, 94.38, 96.58, 96.83, 97.70, 97.80, 98.13]
      OTAT:
        ucm: [84.67, 88.10, 92.67, 95.62, 95.90, 97.14, 97.81]
        whurs19: [94.55, 95.13, 97.28, 98.83, 99.03, 99.42, 99.61]

otat/table2:
  - columns: [5-way 1-shot, 5-way 5-shot]
    rows:
      SCL-MLNet: {nwpu: [62.21, 80.86], aid: [59.46, 76.31]}
      TSC: {nwpu: [73.26, 84.62], aid: [68.21, 81.72]}
      MPCL-Net: {nwpu: [55.94, 76.24], aid: [60.61, 76.78]}
      TDNet: {nwpu: [65.85, 82.16], aid: [67.48, 80.56]}
      TeAW: {nwpu: [70.23, 85.57], aid: [70.35, 84.62]}
      ACL-Net: {nwpu: [76.13, 86.54], aid: [70.86, 85.37]}
      OTAT (5-way): {nwpu: [93.28, 95.96], aid: [96.42, 98.56]}
  - columns: [1-shot, 2-shot, 4-shot, 5-shot, 8-shot, 16-shot, 32-shot]
    rows:
      Zero-shot: {nwpu: [57.00, ~, ~, ~, ~, ~, ~], aid: [57.20, ~, ~, ~, ~, ~, ~]}
      Full fine-tuning:
        nwpu: [70.36, 78.25, 82.36, 83.84, 85.86, 87.42, 89.14]
        aid: [77.22, 82.46, 87.68, 90.94, 91.64, 94.44, 95.36]
      Linear probe:
        nwpu: [52.45, 64.72, 75.31, 77.35, 81.79, 85.46, 88.22]
        aid: [64.66, 78.38, 85.96, 87.25, 91.05, 93.78, 94.84]
      CoOp:
        nwpu: [63.31, 70.11, 76.30, 77.68, 80.29, 84.62, 87.63]
        aid: [72.12, 82.14, 82.90, 86.66, 87.34, 90.72, 92.70]
      CoCoOp:
        nwpu: [69.88, 71.53, 74.36, 75.78, 79.15, 80.72, 82.10]
        aid: [71.54, 73.50, 79.84, 84.06, 84.58, 87.68, 89.68]
      MaPLe:
        nwpu: [57.10, 59.43, 63.93, 63.48, 68.51, 72.58, 76.16]
        aid: [60.17, 65.65, 64.86, 69.91, 74.90, 80.83, 84.59]
      Tip-Adapter-F:
        nwpu: [67.33, 71.30, 76.13, 78.24, 82.98, 86.48, 88.43]
        aid: [78.86, 82.78, 87.22, 86.76, 90.30, 93.32, 95.08]
      CLIP-Adapter:
        nwpu: [63.37, 66.74, 68.69, 70.99, 74.65, 79.89, 84.24]
        aid: [64.02, 62.66, 69.56, 70.42, 74.30, 87.60, 92.30]
      RemoteCLIP: {nwpu: [42.22, ~, 60.86, ~, 70.97, 75.88, 81.83], aid: [36.98, ~, 65.62, ~, 75.71, 81.07, 86.72]}
      LP++:
        nwpu: [71.59, 76.07, 80.37, 81.80, 84.00, 86.19, 88.17]
        aid: [77.68, 84.76, 88.33, 89.31, 91.57, 93.44, 94.32]
      OTAT:
        nwpu: [72.02, 78.81, 81.70, 84.03, 84.76, 87.37, 89.61]
        aid: [79.12, 85.50, 88.62, 90.12, 92.50, 94.22, 95.70]

otat/table3:
  - columns: [5-shot]
    rows:
      Baseline: {ucm: [91.52], whurs19: [97.67], nwpu: [80.59], aid: [85.84]}
      OTO: {ucm: [93.90], whurs19: [97.86], nwpu: [83.10], aid: [87.54]}
      OTA + OTO: {ucm: [94.38], whurs19: [98.64], nwpu: [83.43], aid: [89.78]}
      OTA + OTO + EAW: {ucm: [95.62], whurs19: [98.83], nwpu: [84.03], aid: [90.12]}

otat/table4:
  - columns: [5-shot, train time (s)]
    rows:
      Constant: {ucm: [91.52, 71.43]}
      Euclidean: {ucm: [90.29, 78.69]}
      Cosine: {ucm: [93.90, 75.26]}

otat/table5:
  - columns: [5-shot]
    rows:
      xi 0.01: {ucm: [90.29]}
      xi 0.1: {ucm: [92.29]}
      xi 1: {ucm: [93.90]}
      xi 2: {ucm: [93.14]}
      xi 5: {ucm: [93.52]}
      xi 10: {ucm: [90.00]}

otat/table6:
  - columns: [5-shot]
    rows:
      nu 0.01: {ucm: [93.33]}
      nu 0.04: {ucm: [93.52]}
      nu 0.08: {ucm: [95.62]}
      nu 0.12: {ucm: [94.29]}
      nu 0.16: {ucm: [92.38]}
      nu 0.2: {ucm: [93.14]}

otat/table7:
  - columns: [5-shot]
    rows:
      zeta 0.01: {ucm: [93.71]}
      zeta 0.05: {ucm: [93.05]}
      zeta 0.1: {ucm: [95.62]}
      zeta 0.15: {ucm: [94.10]}
      zeta 0.2: {ucm: [93.52]}
      zeta 0.5: {ucm: [92.19]}

otat/table8:
  - columns: [5-shot]
    rows:
      CoOp: {nwpu: [77.68], ucm: [78.57], whurs19: [81.71], aid: [58.42]}
      CoCoOp: {nwpu: [75.78], ucm: [80.57], whurs19: [84.05], aid: [68.10]}
      CLIP-Adapter: {nwpu: [70.99], ucm: [76.57], whurs19: [80.35], aid: [65.54]}
      APPLeNet: {nwpu: [76.29], ucm: [80.86], whurs19: [70.04], aid: [65.78]}
      OTAT: {nwpu: [84.03], ucm: [84.48], whurs19: [87.35], aid: [68.02]}

otat/figure7:
  - columns: [5-shot]
    rows:
      6V-6T: {ucm: [93.05]}

promptsrc: # Khattak et al., 2023, on the whole test part of CoOp's split
  - columns: [base, novel, HM]
    rows:
      PromptSRC: {eurosat: [92.90, 73.90, 82.32]}
