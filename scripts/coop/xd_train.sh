#!/usr/bin/env bash
source "$(dirname "$0")/../lib/environment.sh"
experiment xd_train CoOp CoOp/vit_b16_ep5_batch4_ctxv1 "$@"
