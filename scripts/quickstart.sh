#!/usr/bin/env bash
# usage: bash scripts/quickstart.sh [DATASET [KEY VALUE]...]
# Sets everything up, trains DCPL on the base classes, and compares it with zero-shot CLIP.
source "$(dirname "$0")/dcpl/method.sh"

LSDM=${LSDM:-dinov2}
set -- "${1:-digits}" 1 "${@:2}"

base2new_train "$@"
base2new_test "$@"
dcpl=("$(base2new_folder train_base)" "$(base2new_folder test_new)")

TRAINER=ZeroshotCLIP CFG=ZeroshotCLIP/vit_b16_dcpl
configure_method() { :; }
arguments "DATASET SEED" "$@"
for classes in base new; do
    launch "$(base2new_folder test_$classes)" --eval-only --config-file $CFG DATASET.SUBSAMPLE_CLASSES $classes
done

"$PYTHON" "$CHECKOUT/scripts/lib/base2new_table.py" "$(base2new_folder test_base)" "$(base2new_folder test_new)" "${dcpl[@]}"
