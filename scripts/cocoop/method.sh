source "$(dirname "${BASH_SOURCE[0]}")/../lib/protocols.sh"

TRAINER=CoCoOp
CFG=${CFG:-CoCoOp/vit_b16_c4_ep5_batch4_ctxv1}
