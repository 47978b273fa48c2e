# The paper's text names 1V-12T, 6V-6T and the blocks 5 and 7. The other points are our choice.
title: "OTAT, Figure 7: where the adapters and the cross-modal attention go"
like: otat/table4
figure: adapters
against: TRAINER.OTAT.ATTENTION_FROM
methods:
  1V-12T:
    trainer: OTAT
    config: &all_blocks OTAT/vit_b16_ep50_all_blocks
    settings: {TRAINER.OTAT.IMAGE_ADAPTERS: 1}
  6V-12T: {trainer: OTAT, config: *all_blocks, settings: {TRAINER.OTAT.IMAGE_ADAPTERS: 6}}
  6V-6T: {trainer: OTAT, config: *all_blocks, settings: {TRAINER.OTAT.IMAGE_ADAPTERS: 6, TRAINER.OTAT.TEXT_ADAPTERS: 6}}
  12V-1T: {trainer: OTAT, config: *all_blocks, settings: {TRAINER.OTAT.TEXT_ADAPTERS: 1}}
  12V-6T: {trainer: OTAT, config: *all_blocks, settings: {TRAINER.OTAT.TEXT_ADAPTERS: 6}}
  12V-12T: {trainer: OTAT, config: *all_blocks} # with attention from block 7
  From block 1: {trainer: OTAT, config: *all_blocks, settings: {TRAINER.OTAT.ATTENTION_FROM: 1}}
  From block 3: {trainer: OTAT, config: *all_blocks, settings: {TRAINER.OTAT.ATTENTION_FROM: 3}}
  From block 5: {trainer: OTAT, config: *all_blocks, settings: {TRAINER.OTAT.ATTENTION_FROM: 5}}
  From block 9: {trainer: OTAT, config: *all_blocks, settings: {TRAINER.OTAT.ATTENTION_FROM: 9}}
  From block 11: {trainer: OTAT, config: *all_blocks, settings: {TRAINER.OTAT.ATTENTION_FROM: 11}}
