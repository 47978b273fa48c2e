title: "Blend under the protocol of OTAT's Tables 1 and 2"
like: otat/table1
datasets: [ucm, whurs19, nwpu, aid]
figure: shots
methods:
  Blend: {trainer: Blend}
  Blend on SigLIP 2: {trainer: Blend, config: Blend/siglip2}
