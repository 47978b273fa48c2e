"""Few-shot adaptation of CLIP to remote-sensing and medical images."""
