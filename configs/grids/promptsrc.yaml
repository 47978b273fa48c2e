title: "PromptSRC from base to novel on EuroSAT, with 200 test images a class"
like: blend/eurosat
methods:
  PromptSRC: {trainer: PromptSRC}
