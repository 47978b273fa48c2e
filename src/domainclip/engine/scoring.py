"""Reading logits, for evaluation and prediction alike."""

from collections.abc import Sequence

from torch import Tensor

from domainclip.errors import DomainClipError


def redivided(logits: Tensor, columns: list[int], among_them: Tensor) -> Tensor:
    """Keep the total probability of the classes in `columns`, but divide it by the logits `among_them`."""
    result = logits.clone()
    if columns:
        result[:, columns] = logits[:, columns].logsumexp(dim=-1, keepdim=True) + among_them.log_softmax(dim=-1)
    return result


def require_no_nan(logits: Tensor, paths: Sequence[str | None]) -> None:
    """Fail if a row of [images, classes] logits gives no probabilities, and name the first such image."""
    if len(faulty := logits.softmax(dim=-1).isnan().any(dim=-1).nonzero()):
        name = paths[int(faulty[0])] or "an image in memory"
        raise DomainClipError(f"The model gives NaN logits, first for {name}. Its parameters may be damaged.")
