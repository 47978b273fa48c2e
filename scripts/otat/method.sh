source "$(dirname "${BASH_SOURCE[0]}")/../lib/protocols.sh"

TRAINER=OTAT
CFG=${CFG:-OTAT/vit_b16_ep50}
