title: "Blend under the protocol of DCPL's Table 1"
like: dcpl/table1
average: true
methods:
  Blend: {trainer: Blend}
  Blend on SigLIP 2: {trainer: Blend, config: Blend/siglip2}
