#!/usr/bin/env bash
# usage: bash scripts/quickstart.sh [DATASET [KEY VALUE]...]
# Sets everything up, trains DCPL on the base classes, and compares it with zero-shot CLIP.
source "$(dirname "$0")/lib/environment.sh"

LSDM=${LSDM:-dinov2}
sweep dcpl/table1 --datasets "${1:-digits}" --methods CLIP,DCPL --seeds 1 --shots "${SHOTS:-16}" "${@:2}"
