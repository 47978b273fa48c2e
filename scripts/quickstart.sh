#!/usr/bin/env bash
# usage: bash scripts/quickstart.sh [DATASET [KEY VALUE]...]
# Sets everything up, trains three methods on a few images per class, and compares them with zero-shot CLIP.
source "$(dirname "$0")/lib/environment.sh"

sweep quickstart --datasets "${1:-digits}" ${SHOTS:+--shots "$SHOTS"} "${@:2}"

cat >&2 <<END

What to try next:
  bash scripts/dcpl/base2new_train.sh ucm 1    DCPL on aerial images, with its paper's recipe
  bash scripts/otat/fewshot.sh ucm 1 1         OTAT on the same, from one image per class
  $PYTHON -m domainclip fit FOLDER --out model
                                               a model of your own images, with a folder for each class
END
