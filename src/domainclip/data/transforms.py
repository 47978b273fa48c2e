"""Resizing and augmenting an image. The result has 8 bits, and the image tower normalises it on its device."""

from collections.abc import Callable

from PIL.Image import Image, Transpose
from torch import Tensor, randint
from torchvision.transforms import v2
from yacs.config import CfgNode

from domainclip.errors import require, require_choice

Transform = Callable[[Image], Tensor]

# "normalize" is accepted because CoOp's configs list it. Images are always normalised.
_NAMES = ("random_resized_crop", "random_flip", "random_quarter_turn", "normalize")


def evaluation_transform(options: CfgNode, size: tuple[int, int], mode: str = "shortest") -> Transform:
    """`mode` is open_clip's: the side that is fitted to `size`, or "squash" for both."""
    interpolation = v2.InterpolationMode(options.INTERPOLATION)
    resize = {
        "shortest": v2.Resize(max(size), interpolation),
        "longest": v2.Resize(None, interpolation, max_size=min(size)),
        "squash": v2.Resize(size, interpolation),
    }[mode]
    return v2.Compose([resize, v2.CenterCrop(size), v2.PILToTensor()])  # a crop pads what is too small


def training_transform(options: CfgNode, size: tuple[int, int]) -> Transform:
    for name in options.TRANSFORMS:
        require_choice("An entry of INPUT.TRANSFORMS", name, _NAMES)
    scale, interpolation = options.RRCROP_SCALE, v2.InterpolationMode(options.INTERPOLATION)
    require(
        [type(share) in (int, float) for share in scale] == [True, True] and 0 < scale[0] <= scale[1] <= 1,
        f"INPUT.RRCROP_SCALE is {scale}, but must be the minimum and maximum share of the area, as in (0.5, 1).",
    )
    if "random_resized_crop" in options.TRANSFORMS:
        steps = [v2.RandomResizedCrop(size, scale, interpolation=interpolation)]
    else:
        steps = [v2.Resize(size, interpolation)]
    if "random_flip" in options.TRANSFORMS:
        steps.append(v2.RandomHorizontalFlip())
    if "random_quarter_turn" in options.TRANSFORMS:
        steps.insert(0, _random_quarter_turn)
    return v2.Compose([*steps, v2.PILToTensor()])


def _random_quarter_turn(image: Image) -> Image:
    turn = (None, Transpose.ROTATE_90, Transpose.ROTATE_180, Transpose.ROTATE_270)[int(randint(4, ()))]
    return image if turn is None else image.transpose(turn)
