source "$(dirname "${BASH_SOURCE[0]}")/../lib/protocols.sh"

TRAINER=MaPLe
CFG=${CFG:-MaPLe/vit_b16_c2_ep5_batch4_2ctx}
