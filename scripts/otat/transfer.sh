#!/usr/bin/env bash
source "$(dirname "$0")/../lib/environment.sh"
experiment transfer OTAT OTAT/vit_b16_ep50 "$@"
