source "$(dirname "${BASH_SOURCE[0]}")/../lib/protocols.sh"

TRAINER=DCPL
CFG=${CFG:-DCPL/vit_b16_c2_ep5_batch4_2ctx}

# LSDM picks the domain encoder: vit, vitae, medsam, dinov2 or a timm name. The default is the paper's.
configure_method() {
    local encoder
    encoder=$("$PYTHON" -P -m domainclip.encoders.names "$(overridden TRAINER.DCPL.ENCODER "${LSDM:-auto}")" "$1")
    VARIANT+=_${encoder//[^A-Za-z0-9._-]/_}
    OVERRIDES+=(TRAINER.DCPL.ENCODER "$encoder")
}
