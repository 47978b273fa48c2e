#!/usr/bin/env bash
source "$(dirname "$0")/../lib/environment.sh"
experiment base2new_train OTAT OTAT/vit_b16_ep50 "$@"
