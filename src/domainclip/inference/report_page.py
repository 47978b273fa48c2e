"""report.html: one page, with its pictures inside it, that says how far a model can be trusted."""

import io
from base64 import b64encode
from collections import Counter
from collections.abc import Sequence
from functools import partial
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from domainclip.data.splits import Sample, Split
from domainclip.engine.evaluation import Evaluation, shown_path
from domainclip.files import write_text

if TYPE_CHECKING:
    from domainclip.inference.model import Model

MOST_PICTURES, MOST_IN_MATRIX, MOST_CONFUSIONS = 12, 60, 30
_SURE = (0.5, 0.9)


class Picture(NamedTuple):
    address: str
    path: str
    label: str
    prediction: str = ""
    probability: float = 0


def write_page(path: Path, summary: str, split: Split, model: Model, evaluation: Evaluation | None) -> None:
    from jinja2 import StrictUndefined, Template

    def picture(sample: Sample, *predicted: Any) -> Picture:
        pixels = model.transform(model.reader(split.source(sample))).permute(1, 2, 0).numpy()
        Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", quality=88)
        address = f"data:image/jpeg;base64,{b64encode(file.getvalue()).decode()}"
        return Picture(address, shown_path(split, sample), split.labels[sample.label], *predicted)

    def mistakes(evaluation: Evaluation, chosen: NDArray[np.bool_]) -> tuple[int, list[Picture]]:
        """How many there are, and the surest of them."""
        places = sorted(np.flatnonzero(chosen).tolist(), key=lambda at: -evaluation.confidence[at])
        predicted = ((split.labels[evaluation.predictions[at]], evaluation.confidence[at]) for at in places)
        return len(places), [picture(evaluation.samples[at], *next(predicted)) for at in places[:MOST_PICTURES]]

    content: dict[str, Any] = {
        "summary": summary.splitlines(),
        "labels": split.labels,
        "is_training": bool(split.train),
        "examples": [picture(sample) for sample in _of_each_class(split.train or split.test)],
        "bands": model.shown_bands,
        "value_range": model.reader.value_range,
        "is_calibrated": model.temperature != 1,
        "evaluation": evaluation,
    }
    if evaluation:
        doubtful, of = likely_wrong_labels(evaluation), partial(mistakes, evaluation)
        pairs = Counter(zip(evaluation.labels.tolist(), evaluation.predictions.tolist(), strict=True))
        confusions = [(*pair, count) for pair, count in pairs.most_common() if pair[0] != pair[1]]
        content |= {
            "figures": evaluation.figures,
            "matrix": pairs if len(split.labels) <= MOST_IN_MATRIX else None,
            "confusions": confusions[:MOST_CONFUSIONS],
            "doubtful": of(doubtful),
            "errors": of(~evaluation.is_right & ~doubtful),
        }
    source = files(__package__).joinpath("report.html.jinja").read_text(encoding="utf-8")
    template = Template(source, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    write_text(path, template.render(content))


def likely_wrong_labels(evaluation: Evaluation) -> NDArray[np.bool_]:
    """The images that get another class with the mean probability of that class's own correct predictions, or more.

    This follows confident learning (Northcutt et al., 2021). The limit is kept within `_SURE`.
    """
    right, classes = evaluation.is_right, len(evaluation.split.labels)
    sums = np.bincount(evaluation.labels[right], evaluation.confidence[right], classes)
    counts = np.bincount(evaluation.labels[right], minlength=classes)
    usual = np.divide(sums, counts, out=np.full(classes, np.inf), where=counts > 0)
    return ~right & (evaluation.confidence >= np.clip(usual[evaluation.predictions], *_SURE))


def _of_each_class(samples: Sequence[Sample]) -> list[Sample]:
    """A few samples, from as many classes as possible."""
    counts, ranked = Counter[int](), []
    for sample in samples:
        counts[sample.label] += 1
        ranked.append((counts[sample.label], sample))
    return sorted(
        (sample for _, sample in sorted(ranked, key=lambda own: own[0])[:MOST_PICTURES]), key=lambda s: s.label
    )
