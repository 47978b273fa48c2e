"""DCPL's frozen domain encoders (the paper's LSDM)."""
