#!/usr/bin/env bash
CFG=${CFG:-OTAT/vit_b16_5way}
source "$(dirname "$0")/method.sh"
episodes "$@"
