title: "DCPL, Table 3: domain generalisation from MLRSNet"
like: dcpl/table2
datasets: [mlrsnet, patternnetv2, rsscn7v2, aidv2, rsicdv2, ucmv2, whurs19v2, nwpuv2]
average: true
