"""Optimal transport."""

from domainclip.ot.sinkhorn import sinkhorn

__all__ = ["sinkhorn"]
