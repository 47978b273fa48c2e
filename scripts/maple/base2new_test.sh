#!/usr/bin/env bash
source "$(dirname "$0")/../lib/environment.sh"
experiment base2new_test MaPLe MaPLe/vit_b16_c2_ep5_batch4_2ctx "$@"
