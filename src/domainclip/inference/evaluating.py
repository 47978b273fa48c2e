"""Scoring a finished model on new labelled images."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from domainclip.data.labels.columns import TableOptions
from domainclip.data.splits import split_to_evaluate
from domainclip.engine import descriptions, inputs
from domainclip.engine.evaluation import Evaluation
from domainclip.engine.folder import RunFolder
from domainclip.engine.learner import Learner
from domainclip.errors import require
from domainclip.files import require_replaceable, write_csv, write_json
from domainclip.inference.labelled import Labelled
from domainclip.inference.report_page import write_page
from domainclip.inference.verdict import verdict

if TYPE_CHECKING:
    from domainclip.inference.model import Model

EVALUATION_FORMAT = 1


@dataclass(frozen=True)
class Report:
    """What `Model.evaluate` returns."""

    results: Mapping[str, Any]
    """The figures, as results.json holds them."""
    summary: str
    """The main ones in a few sentences."""

    @property
    def accuracy(self) -> float:
        return self.results["accuracy"]


def _require_room(out: Path) -> None:
    folder = RunFolder(out)
    require(not out.is_file(), f"{out} is a file, but the evaluation needs a folder.")
    require(
        not (folder.identity.exists() or folder.model.exists()),
        f"{out} holds a model or a run, whose results are not replaced. Choose another folder.",
    )
    require_replaceable(folder.results, folder.predictions, folder.report)


def evaluate(model: Model, labelled: Labelled, out: Path | None, settings: Mapping[str, object]) -> Report:
    unknown = sorted(settings.keys() - set(TableOptions.KEYS))
    require(
        not unknown,
        f"The settings of `evaluate` describe a table, which {', '.join(unknown)} does not. Give that to `load`.",
    )
    labelled.check(out)
    if out is not None:
        _require_room(out)
    metres = model.training.get("ground_side")
    listing = labelled.listing(settings, model.reader, f"{round(metres, 3)}m" if metres else model.image_side)
    split = split_to_evaluate(listing, model.labels, model.names)
    guard = inputs.for_new_images(model.cfg, split, model.reader, model.saved)
    samples, left_out = guard.scored("test")
    logits, embeddings = Learner(model.cfg, model.trainer, split, model.reader).logits_and_embeddings(samples)
    evaluation = Evaluation(split, samples, model.calibrated(logits), {}, left_out, guard.families(samples))
    trust = model.saved.trust
    unfamiliar = int((~trust.is_familiar(embeddings)).sum()) if trust.knows_familiar else None
    about = f"{model.cfg.TRAINER.NAME} on {model.trainer.clip.name}, evaluated on new images."
    results = {
        "format": EVALUATION_FORMAT,
        **evaluation.figures,
        "unfamiliar": unfamiliar,
        "temperature": model.temperature,
        "trainer": model.cfg.TRAINER.NAME,
        "backbone": model.trainer.clip.name,
        "split_fingerprint": split.fingerprint,
        "versions": descriptions.versions(),
        "training": model.training,
    }
    strangers = [f"{unfamiliar:,} of the images are unlike the training images."] if unfamiliar else []
    report = Report(results, "\n".join([about, *verdict(evaluation, "new"), *strangers]))
    if out is not None:
        folder = RunFolder(out)
        write_csv(folder.predictions, evaluation.rows())
        write_json(folder.results, results)
        write_page(folder.report, report.summary, split, model, evaluation)
    return report
