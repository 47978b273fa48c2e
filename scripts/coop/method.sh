source "$(dirname "${BASH_SOURCE[0]}")/../lib/protocols.sh"

TRAINER=CoOp
CFG=${CFG:-CoOp/vit_b16_ep5_batch4_ctxv1}
