"""The layers and losses of OTAT, with the paper's equation numbers."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from domainclip.ot import sinkhorn

COSTS = ("cosine", "euclidean", "constant")


class Adapter(nn.Module):
    """Eqs. 4-6. It starts at zero, so training starts at zero-shot CLIP."""

    def __init__(self, width: int, bottleneck: int, alpha: float, dropout: float) -> None:
        super().__init__()
        self.alpha = alpha
        self.down = nn.Linear(width, bottleneck)
        self.dropout = nn.Dropout(dropout)
        self.up = _zero_linear(bottleneck, width)

    def forward(self, stream: Tensor) -> Tensor:
        return self.up(self.alpha * self.dropout(F.gelu(self.down(stream))))


class Support(NamedTuple):
    patches: Tensor  # [classes, shots, patches, embedding]
    shares: Tensor  # [classes, shots]: 1 / K, and 0 where a class has fewer images than the largest


def bank_layout(labels: Tensor, classes: int) -> tuple[Tensor, Tensor]:
    """Each training image's index within its class in the support bank, and `Support.shares`."""
    members = F.one_hot(labels, classes)
    places = (members.cumsum(dim=0) * members).sum(dim=1) - 1
    counts = members.sum(dim=0)[:, None]
    return places, (torch.arange(int(counts.max()), device=labels.device) < counts) / counts.clamp(min=1)


class CrossModalAttention(nn.Module):
    """Eqs. 7-9: each class's tokens attend to the patches of each of its support images."""

    def __init__(self, width: int, embedding: int, gamma: float, scale: float) -> None:
        super().__init__()
        self.gamma, self.scale = gamma, scale
        self.query = nn.Linear(width, embedding)
        self.key = nn.Linear(embedding, embedding)
        self.value = _zero_linear(embedding, width)

    def forward(self, support: Support, stream: Tensor) -> Tensor:
        # Both maps are linear, so the key map moves to the few queries (its bias cancels in the softmax)
        # and the value map moves behind the weighted sum. The many patches are never projected.
        patches = support.patches.flatten(1, 2)
        queries = self.query(stream) @ self.key.weight * (self.scale / self.key.out_features**0.5)
        scores = (queries.to(patches.dtype) @ patches.mT).unflatten(-1, support.patches.shape[1:3])
        weights = scores.softmax(dim=-1, dtype=torch.float32) * support.shares[:, None, :, None]  # eq. 8
        attended = (weights.flatten(2).to(patches.dtype) @ patches).float()
        return self.gamma * self.value(self.scale * attended)  # eq. 9


def transport_distances(patches: Tensor, text: Tensor, lengths: Tensor, cost_name: str, sharpness: float) -> Tensor:
    """[images, classes], from unit-length [images, patches, embedding] and [classes, tokens, embedding]."""
    if cost_name == "constant":
        return patches.new_ones(len(patches), len(text))
    return paid_costs(patches, text, lengths, cost_name, sharpness).sum(dim=(-2, -1))  # eq. 20


def paid_costs(patches: Tensor, text: Tensor, lengths: Tensor, cost_name: str, sharpness: float) -> Tensor:
    """The plan times the cost, [images, classes, tokens, patches]."""
    cost = 1 - (text.flatten(0, 1) @ patches.mT).unflatten(1, text.shape[:2])  # eq. 16
    if cost_name == "euclidean":
        cost = (2 * cost).clamp(min=1e-12).sqrt()
    elif cost_name == "constant":
        cost = torch.ones_like(cost)
    is_token = torch.arange(text.shape[1], device=text.device) < lengths[:, None]
    return sinkhorn(cost, is_token, sharpness=sharpness) * cost


class Prototypes(nn.Module):
    """Eqs. 23 and 24: running means of each class's image features."""

    FIRST_MU, MU_STEP, LAST_MU = 0.5, 0.02, 0.98

    means: Tensor
    updates: Tensor

    def __init__(self, classes: int, embedding: int) -> None:
        super().__init__()
        self.register_buffer("means", torch.zeros(classes, embedding), persistent=False)
        self.register_buffer("updates", torch.tensor(0), persistent=False)

    def update(self, features: Tensor, labels: Tensor, classes: slice | list[int] = slice(None)) -> Tensor:
        """Update and return the prototypes of `classes`, which `labels` index. Only this batch gets a gradient."""
        old = self.means[classes].clone()
        members = (labels == torch.arange(len(old), device=old.device)[:, None]).float()
        counts = members.sum(dim=1, keepdim=True)
        new = members @ features / counts.clamp(min=1)  # eq. 23
        mu = (self.FIRST_MU + self.MU_STEP * self.updates).clamp(max=self.LAST_MU)
        updated = torch.where(counts > 0, mu * old + (1 - mu) * new, old)  # eq. 24
        self.means[classes] = updated.detach()
        self.updates += 1
        return updated


def eaw_loss(logits: Tensor, zeta: float) -> Tensor:
    """The entropy-aware weighted loss, from the [prototypes, texts] logits of the same classes."""
    p = logits.softmax(dim=1)  # eq. 26
    entropy = -(p * (p + 1e-8).log()).sum(dim=1).mean()  # eq. 25
    difficulty = 1 - p.detach().amax(dim=1)
    return -(difficulty * p.diagonal()).mean() - zeta * entropy  # eqs. 27, 28


@torch.no_grad()
def alignment(images: Tensor, texts: Tensor, neighbours: int = 10) -> Tensor:
    """Figure 5: the share of an image's nearest images whose texts are also among the nearest to its text."""
    itself = torch.eye(len(images), dtype=torch.bool, device=images.device)
    count = max(1, min(neighbours, len(images) - 1))
    by_image, by_text = ((x @ x.T).masked_fill(itself, -2).topk(count).indices for x in (images, texts))
    return (by_image[:, :, None] == by_text[:, None]).any(dim=-1).float().mean()


def _zero_linear(inputs: int, outputs: int) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer
