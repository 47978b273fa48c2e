"""Finding installed fonts for the characters that matplotlib's own font lacks, such as Chinese ones."""

from collections.abc import Iterator

from matplotlib import font_manager
from matplotlib.ft2font import FT2Font


def fallback_fonts(characters: set[str]) -> tuple[list[str], set[str]]:
    """The font families that `characters` need beside the default one, and the characters that no font has."""
    default = font_manager.get_font(font_manager.findfont(font_manager.FontProperties()))
    missing = characters - _drawn_by(default, characters)
    families: list[str] = []
    offers = list(_offers(missing)) if missing else []
    while offers := [(font, drawn & missing) for font, drawn in offers if drawn & missing]:
        font, drawn = max(offers, key=lambda offer: (len(offer[1]), "Sans" in offer[0].name, offer[0].weight == 400))
        # matplotlib's list of fonts is a cache, which lacks those that were installed after its first use.
        if font not in font_manager.fontManager.ttflist:
            font_manager.fontManager.addfont(font.fname)
        families.append(font.name)
        missing -= drawn
    return families, missing


def _offers(characters: set[str]) -> Iterator[tuple[font_manager.FontEntry, set[str]]]:
    """Each installed font, with those of the characters that it has."""
    for path in sorted(font_manager.findSystemFonts()):
        try:
            font = FT2Font(path)
            entry = font_manager.ttfFontProperty(font)
        except OSError, RuntimeError:  # a damaged file, or a font of bitmaps
            continue
        if "lastresort" not in entry.name.lower().replace(" ", ""):  # that font has a box for every character
            yield entry, _drawn_by(font, characters)


def _drawn_by(font: FT2Font, characters: set[str]) -> set[str]:
    return {character for character in characters if font.get_char_index(ord(character))}
