"""Telling copies of an image from other images."""

import hashlib
import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw
from sklearn.datasets import load_digits

from domainclip.data.copies import VERSION, near_copies, signature


def noise(seed, size, colour=(128, 128, 128), deviation=50):
    values = np.random.default_rng(seed).normal(colour, deviation, (size[1], size[0], 3))
    return Image.fromarray(values.clip(0, 255).round().astype(np.uint8))


def scene(seed, side):
    """Structure at two scales, as a photograph has."""
    layers = (noise(seed, (cells, cells)).resize((side, side), Image.Resampling.BICUBIC) for cells in (7, 29))
    return Image.blend(*layers, 0.4)


def saved_as(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return Image.open(file).convert("RGB")


def scaled(image, across, down):
    return image.resize((round(across * image.width), round(down * image.height)))


def found(candidates, known):
    return near_copies(list(map(signature, candidates)), list(map(signature, known))).tolist()


def any_two_alike(images):
    signatures = list(map(signature, images))
    return any(near_copies([one], signatures[:index])[0] for index, one in enumerate(signatures))


CHANGES = {
    "jpeg 50": lambda image: saved_as(image, "JPEG", quality=50),
    "webp": lambda image: saved_as(image, "WEBP"),
    "half": lambda image: scaled(image, 0.5, 0.5),
    "double": lambda image: scaled(image, 2, 2),
    "other shape": lambda image: scaled(image, 1.5, 0.7),
    "smaller jpeg": lambda image: saved_as(scaled(image, 0.75, 0.75), "JPEG"),
}


@pytest.mark.parametrize("side", [64, 300])
@pytest.mark.parametrize("change", CHANGES)
def test_copies_of_the_known_images_are_found_and_no_others(change, side):
    images = [scene(seed, side) for seed in range(12)]
    assert found(map(CHANGES[change], images), images[::2]) == [True, False] * 6


@given(st.integers(0, 99), st.tuples(st.integers(1, 200), st.integers(1, 200)), st.sampled_from([0, 0.3, 15, 200]))
def test_a_lossless_copy_of_any_image_is_found(seed, size, deviation):
    image = noise(seed, size, deviation=deviation)
    assert found([saved_as(image, "TIFF")], [saved_as(image, "PNG")]) == [True]


@pytest.mark.parametrize(("size", "deviation"), [((32, 32), 15), ((48, 40), 25), ((64, 64), 1), ((200, 200), 3)])
def test_one_colour_with_other_noise_is_another_image(size, deviation):
    assert not any_two_alike(noise(seed, size, (30, 60, 200), deviation) for seed in range(100))


def test_flat_images_differ_by_a_single_grey_level():
    assert not any_two_alike(Image.new("RGB", (64, 64), (20, 40, blue)) for blue in range(256))


def test_the_same_pattern_in_another_colour_is_another_image():
    assert not any_two_alike(noise(0, (64, 64), (100, green, 100), 10) for green in range(50, 200, 10))


def test_handwritten_digits_are_not_copies_of_each_other():
    inks = (load_digits().images * 255 / 16).round().astype(np.uint8)
    assert not any_two_alike(Image.fromarray(ink).convert("RGB") for ink in inks)


def test_slices_with_one_outline_are_told_apart_by_their_fine_detail():
    def brain_slice(seed):
        image = noise(seed, (48, 48), (70, 70, 70), 7).resize((256, 256))
        ImageDraw.Draw(image).ellipse((20, 10, 236, 246), outline="white", width=10)
        return image

    assert not any_two_alike(map(brain_slice, range(20)))
    assert found([saved_as(brain_slice(0), "JPEG")], [brain_slice(0)]) == [True]


def test_there_may_be_no_candidates_or_no_known_images():
    assert (found([], [scene(0, 64)]), found([scene(0, 64)], [])) == ([], [False])


def test_stored_signatures_keep_their_meaning():
    pixels = hashlib.shake_128(b"any image").digest(3 * 300 * 170)
    stored = signature(Image.frombytes("RGB", (300, 170), pixels))
    assert (VERSION, len(stored), hashlib.sha256(stored).hexdigest()[:16]) == (2, 254, "cd093f4b30efb03b")
