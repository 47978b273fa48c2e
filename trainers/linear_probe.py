"""The linear probe of CoOp (Zhou et al., 2022): logistic regression on the frozen image features."""

import warnings
from functools import cache
from typing import Any

import torch
from threadpoolctl import threadpool_limits
from torch import Tensor
from torch.nn import functional as F

from domainclip.engine import Images, Trainer, TrainingData, takes_files
from domainclip.registry import TRAINERS

COARSE_EXPONENTS, ROUNDS = (6, 4, 2, 0, -2, -4, -6), 8


@TRAINERS.register
class LinearProbe(Trainer):
    recipe = "LinearProbe/vit_b16"
    scores_unseen_classes = False
    chooses_on_validation = True

    weight: Tensor
    bias: Tensor

    def build(self) -> None:
        self.register_buffer("weight", torch.zeros(len(self.classes), self.clip.embed_dim))
        self.register_buffer("bias", torch.zeros(len(self.classes)))

    def finish(self, data: TrainingData) -> None:
        from sklearn.linear_model import LogisticRegression  # imported here, as it takes a second

        train, val = (
            [tensor.cpu().numpy() for tensor in data.features(self.clip.image, part)]
            for part in (data.train(), data.val())
        )

        @cache
        def fit(exponent: float) -> Any:
            # scikit-learn would warn of few images and slow convergence, and is faster on one thread at this size.
            with warnings.catch_warnings(action="ignore", category=UserWarning), threadpool_limits(1):
                return LogisticRegression(alpha=10.0**-exponent, max_iter=1000).fit(*train)

        def accuracy(exponent: float) -> float:
            return fit(exponent).score(*val)

        best: float = max(COARSE_EXPONENTS, key=accuracy)
        low, high = best - 1, best + 1
        for _ in range(ROUNDS):
            best = max(low, high, key=accuracy)  # the stronger regularisation on a tie
            low, high = sorted((best, (low + high) / 2))
        # For two classes scikit-learn has one row, which scores the second class against 0.
        rows = len(fit(best).coef_)
        self.weight[-rows:], self.bias[-rows:] = torch.tensor(fit(best).coef_), torch.tensor(fit(best).intercept_)

    @takes_files
    def logits(self, images: Images) -> Tensor:
        return F.linear(self.clip.image(images), self.weight, self.bias)
