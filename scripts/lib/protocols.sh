# The experiments, for any method, with CoOp's output folders. A method's method.sh sets TRAINER and CFG.
source "$(dirname "${BASH_SOURCE[0]}")/environment.sh"

DATA=${DATA:-data}
OUTPUT=${OUTPUT:-output}
SHOTS=${SHOTS:-16}
OVERRIDES=()

# arguments "DATASET SEED" "$@": set the named variables, and keep the rest as config overrides.
arguments() {
    local names=$1 name
    shift
    for name in $names; do
        [ $# -gt 0 ] || fail "usage: bash $0 $names [KEY VALUE]..."
        printf -v "$name" %s "$1"
        shift
    done
    [[ $SEED =~ ^[0-9]+$ ]] || fail "The seed is '$SEED'. usage: bash $0 $names [KEY VALUE]..."
    OVERRIDES=("$@")
    SHOTS=$(overridden DATASET.NUM_SHOTS "$SHOTS")
    NAME=$(basename "$DATASET" .yaml)
    VARIANT=$(basename "$CFG" .yaml)
    find_environment
    configure_method "${SOURCE:-$DATASET}"
}
SOURCE=

# overridden KEY DEFAULT: the value that the run will have, for the settings that name its folder.
overridden() {
    local value=$2 index
    for ((index = 0; index + 1 < ${#OVERRIDES[@]}; index += 2)); do
        if [ "${OVERRIDES[index]}" = "$1" ]; then value=${OVERRIDES[index + 1]}; fi
    done
    echo "$value"
}

# Given the data set that is trained on, a method may extend VARIANT and OVERRIDES.
configure_method() { :; }

# launch FOLDER [ARGUMENT]...
launch() {
    local folder=$1
    shift
    "$PYTHON" -P -m domainclip train --root "$DATA" --seed "$SEED" --trainer "$TRAINER" --output-dir "$folder" \
        --dataset-config-file "$DATASET" "$@" DATASET.NUM_SHOTS "$SHOTS" ${OVERRIDES[@]+"${OVERRIDES[@]}"}
}

base2new_folder() { echo "$OUTPUT/base2new/$1/$NAME/shots_$SHOTS/$TRAINER/$VARIANT/seed$SEED"; }
all_classes_folder() { echo "$OUTPUT/$1/$TRAINER/${VARIANT}_${SHOTS}shots/seed$SEED"; }

base2new_train() {
    arguments "DATASET SEED" "$@"
    launch "$(base2new_folder train_base)" --config-file "$CFG" DATASET.SUBSAMPLE_CLASSES base
}

base2new_test() {
    arguments "DATASET SEED" "$@"
    local classes
    classes=$(overridden DATASET.SUBSAMPLE_CLASSES new)
    launch "$(base2new_folder "test_$classes")" --eval-only --model-dir "$(base2new_folder train_base)" \
        DATASET.SUBSAMPLE_CLASSES "$classes"
}

xd_train() {
    arguments "DATASET SEED" "$@"
    launch "$(all_classes_folder "$NAME")" --config-file "$CFG"
}

xd_test() {
    arguments "DATASET SEED SOURCE" "$@"
    local source
    source=$(basename "$SOURCE" .yaml)
    launch "$OUTPUT/evaluation/$TRAINER/${VARIANT}_${SHOTS}shots/$NAME/from_$source/seed$SEED" \
        --eval-only --model-dir "$(all_classes_folder "$source")"
}

# The rest are the protocols of the OTAT paper.
otat_folder() { echo "$OUTPUT/$1/shots_$SHOTS/$TRAINER/$VARIANT/seed$SEED"; }

train_fewshot() {
    launch "$(otat_folder "fewshot/$NAME")" --config-file "$CFG" DATASET.SPLIT "(0.3, 0.2, 0.5)" "$@"
}

fewshot() {
    arguments "DATASET SHOTS SEED" "$@"
    train_fewshot
}

episodes() {
    arguments "DATASET SHOTS SEED" "$@"
    launch "$(otat_folder "episodes/$NAME")" --config-file "$CFG"
}

# TARGETS are separated by commas. A finished few-shot run on the source is used as it is.
transfer() {
    arguments "DATASET TARGETS SHOTS SEED" "$@"
    train_fewshot TEST.NO_TEST True
    OVERRIDES=() # the model brings its settings, and those of the source's data do not suit a target
    local model targets
    model=$(otat_folder "fewshot/$NAME")
    IFS=, read -ra targets <<<"$TARGETS"
    for DATASET in "${targets[@]}"; do
        launch "$(otat_folder "transfer/$(basename "$DATASET" .yaml)/from_$NAME")" --eval-only --model-dir "$model"
    done
}
