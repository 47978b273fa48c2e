title: "OTAT, Table 2: few-shot accuracy on NWPU-RESISC45 and AID"
like: otat/table1
datasets: [nwpu, aid]
figure: shots
