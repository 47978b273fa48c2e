"""What every figure gets from `drawing`, and the confusion matrix."""

import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from hypothesis import given
from hypothesis import strategies as st
from matplotlib import font_manager
from matplotlib.figure import Figure
from PIL import Image

from domainclip.drawing import PAGE, drawing, legend_below, panels, shortened, width_of, wrapped
from domainclip.errors import DomainClipError
from domainclip.files import write_csv
from domainclip.reports import confusion

pytestmark = pytest.mark.filterwarnings("error::UserWarning")  # of a missing glyph, or a layout without room
LONG_LABELS = {"words": "word " * 200, "one word": "w" * 1000, "lines": "word\n" * 200}


def draw_with_label_everywhere(label, *paths):
    with drawing(*paths) as figure:
        axes = panels(figure, 1, 1, (PAGE, 4))[0, 0]
        for number in range(5):
            axes.plot([0, 1], [number, 1], label=f"{number} {label}")
        axes.set_yticks([0, 1], [label, "other"])
        axes.set(title=label, xlabel=label)
        legend_below(figure, 5)
    return axes


def draw_confusion(folder, labels):
    write_csv(folder / "predictions.csv", [("label", "prediction"), *zip(labels, labels, strict=True)])
    confusion.draw(folder, folder)


@pytest.fixture
def install_font(tmp_path, monkeypatch):
    """Start from a system without fonts. The function installs one that has a triangle for each given character."""
    installed = []
    monkeypatch.setattr(font_manager, "findSystemFonts", lambda: installed)
    monkeypatch.setattr(font_manager.fontManager, "ttflist", list(font_manager.fontManager.ttflist))

    def install(family, characters):
        pen, builder = TTGlyphPen(None), FontBuilder(1000)
        pen.moveTo((0, 0))
        pen.lineTo((500, 800))
        pen.lineTo((1000, 0))
        pen.closePath()
        glyphs = dict.fromkeys([".notdef", "triangle"], pen.glyph())
        builder.setupGlyphOrder(list(glyphs))
        builder.setupCharacterMap(dict.fromkeys(map(ord, characters), "triangle"))
        builder.setupGlyf(glyphs)
        builder.setupHorizontalMetrics(dict.fromkeys(glyphs, (1000, 0)))
        builder.setupHorizontalHeader(ascent=800, descent=-200)
        builder.setupNameTable({"familyName": family, "styleName": "Regular", "psName": family.replace(" ", "")})
        builder.setupOS2()
        builder.setupPost()
        installed.append(str(tmp_path / f"{family}.ttf"))
        builder.save(installed[-1])

    return install


@pytest.mark.parametrize("kind", LONG_LABELS)
def test_a_long_label_makes_no_huge_figure(kind, tmp_path):
    draw_with_label_everywhere(LONG_LABELS[kind], tmp_path / "any.png")
    draw_confusion(tmp_path, [LONG_LABELS[kind], "other"])
    assert max(*Image.open(tmp_path / "any.png").size, *Image.open(tmp_path / "confusion.png").size) < 3000


@given(st.text("ab 森\n", max_size=300), st.integers(10, 80))
def test_a_text_is_only_changed_if_it_is_too_wide(text, width):
    line = " ".join(text.split())
    if width_of(line) <= width:
        assert shortened(line, width) == wrapped(line, width) == line
    assert len(shortened(line, width)) <= width
    assert wrapped(text, width).count("\n") < 4


def test_installed_fonts_draw_other_scripts(install_font, tmp_path, caplog):
    install_font("A Last Resort", "森林숲")
    install_font("Chinese", "森林")
    install_font("Korean", "숲")
    axes = draw_with_label_everywhere("森林 숲", tmp_path / "a.png", tmp_path / "a.pdf")
    for text in (axes.title, axes.get_yticklabels()[0]):
        assert (text.get_text(), text.get_fontfamily()[1:]) == ("森林 숲", ["Chinese", "Korean"])
    assert not caplog.text


def test_without_a_font_the_figure_shows_codes_and_the_log_says_what_to_install(install_font, tmp_path, caplog):
    axes = draw_with_label_everywhere("森 лес \udcff", tmp_path / "a.png")
    assert axes.get_title() == axes.get_yticklabels()[0].get_text() == r"\u68ee лес \udcff"
    assert "the characters 森," in caplog.text
    assert "fonts-noto-cjk" in caplog.text


def test_a_confusion_matrix_shows_the_labels_as_they_were_given(tmp_path, monkeypatch):
    figures = []
    monkeypatch.setattr(Figure, "savefig", lambda figure, path, **_: (figures.append(figure), path.touch()))
    long = [f"{'a very long name ' * 9}{number}" for number in (1, 2)]
    draw_confusion(tmp_path, ["-1", "=sum", "'tis", *long])
    shown = [label.get_text() for label in figures[0].axes[0].get_yticklabels()]
    assert shown[:3] == ["-1", "=sum", "'tis"]
    assert [label[-6:] for label in shown[3:]] == ["name 1", "name 2"]


def test_the_same_figure_gives_the_same_bytes_on_another_day(tmp_path, monkeypatch):
    def files(day):
        monkeypatch.setenv("SOURCE_DATE_EPOCH", str(86_400 * day))  # matplotlib takes this for the time
        paths = [tmp_path / f"{day}.{kind}" for kind in ("pdf", "png", "svg")]
        draw_with_label_everywhere("forest", *paths)
        return [path.read_bytes() for path in paths]

    assert files(1) == files(2)


def test_a_users_file_is_refused_before_anything_is_drawn(tmp_path):
    (tmp_path / "mine.png").write_text("a user's file")
    with pytest.raises(DomainClipError, match=r"mine\.png"), drawing(tmp_path / "a.pdf", tmp_path / "mine.png"):
        pytest.fail("The figure was drawn.")
    assert [path.name for path in tmp_path.iterdir()] == ["mine.png"]
