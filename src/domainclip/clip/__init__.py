"""CLIP's two towers, and what a method can add to them."""

from domainclip.clip.backbone import Clip
from domainclip.clip.block import Branches
from domainclip.clip.sentences import Sentences, Slots

__all__ = ["Branches", "Clip", "Sentences", "Slots"]
