"""MaPLe (Khattak et al., 2023): deep prompts in the text tower, projected into the image tower.

The parameters have the same names as in the authors' checkpoints.
"""

from collections.abc import Sequence
from copy import deepcopy

from torch import Tensor, nn

from domainclip.clip import Slots
from domainclip.engine import Setting, Trainer, cached_in_eval
from domainclip.errors import require
from domainclip.registry import TRAINERS


@TRAINERS.register
class MaPLe(Trainer):
    defaults = {
        "N_CTX": Setting(2, "The number of prompt tokens in each block."),
        "CTX_INIT": Setting("a photo of a", "Words that the first prompt starts from, if `N_CTX` is at most 4."),
        "PROMPT_DEPTH": Setting(9, "How many of the first blocks get prompts."),
    }
    recipe = "MaPLe/vit_b16_c2_ep5_batch4_2ctx"

    def build(self) -> None:
        text, image = self.clip.text, self.clip.image
        length, depth, most = self.options.N_CTX, self.options.PROMPT_DEPTH, min(text.depth, image.depth)
        require(1 <= depth <= most, f"PROMPT_DEPTH is {depth}, but must be 1 to {most} for {self.clip.name}.")
        self.ctx, self.rest = text.context(length, self.options.CTX_INIT if length <= 4 else "")  # P_0
        self.proj = nn.Linear(text.width, image.width)  # F_0
        self.compound_prompts_text = nn.ParameterList(text.context(length)[0] for _ in range(1, depth))
        first = nn.Linear(text.width, image.width)  # the authors start F_1, F_2, ... as copies of one layer
        self.compound_prompt_projections = nn.ModuleList(deepcopy(first) for _ in range(1, depth))

    def bind(self, classes: Sequence[str]) -> None:
        self.sentences = self.clip.text.sentences([Slots(len(self.ctx)), self.rest, f"{name}."] for name in classes)

    def image_features(self, images: Tensor) -> Tensor:
        pairs = zip(
            [self.proj, *self.compound_prompt_projections],
            [self.ctx, *self.compound_prompts_text],
            strict=True,
        )
        return self.clip.image(images, [project(prompt) for project, prompt in pairs])

    def text_features_with(self, context: Tensor) -> Tensor:
        return self.clip.text(self.sentences, [context, *self.compound_prompts_text])

    @cached_in_eval
    def text_features(self) -> Tensor:
        return self.text_features_with(self.ctx)

    def logits(self, images: Tensor) -> Tensor:
        return self.clip.logits(self.image_features(images), self.text_features())
