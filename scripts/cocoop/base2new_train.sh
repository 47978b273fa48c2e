#!/usr/bin/env bash
source "$(dirname "$0")/../lib/environment.sh"
experiment base2new_train CoCoOp CoCoOp/vit_b16_c4_ep5_batch4_ctxv1 "$@"
