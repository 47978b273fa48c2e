#!/usr/bin/env bash
source "$(dirname "$0")/../lib/environment.sh"
experiment episodes OTAT OTAT/vit_b16_5way "$@"
