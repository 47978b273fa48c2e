"""Training a method under its own recipe, and loading a saved model."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from os import fspath
from pathlib import Path
from tempfile import TemporaryDirectory

from domainclip.engine.launch import launch
from domainclip.engine.model_file import find_model
from domainclip.engine.spec import RunSpec
from domainclip.inference.model import Model


def train(
    trainer: str,
    dataset: str | Path = "",
    *,
    shots: int | None = None,
    seed: int | None = None,
    config: str | Path = "",
    out: str | Path | None = None,
    settings: Mapping[str, object] | None = None,
) -> Model:
    """Train a method on a data set and test it, as `domainclip train` does.

    Args:
        trainer: the method, such as "DCPL".
        dataset: a shipped data set such as "ucm", or a YAML file that describes one.
        shots: training images per class. By default all are used.
        seed: decides the shots, the initial parameters and the batches. The default is 0.
        config: a YAML file, or a shipped one by name, in place of the trainer's recipe.
        out: the run's folder. An interrupted run resumes from it. Without it, nothing is left on disk.
        settings: any other settings by their key, such as `{"OPTIM.LR": 0.002}`.

    Returns:
        The trained model, with the test figures in `accuracy` and `results`.
    """
    named = {"TRAINER.NAME": trainer, "DATASET.NUM_SHOTS": shots, "SEED": seed}
    with folder_or_temporary(out) as folder:
        given = {"OUTPUT_DIR": folder, **{key: value for key, value in named.items() if value is not None}}
        return Model.of_run(launch(RunSpec({**given, **(settings or {})}, fspath(dataset), fspath(config))))


def load(
    folder: str | Path,
    classes: Sequence[str] | None = None,
    settings: Mapping[str, object] | None = None,
    config: str | Path = "",
) -> Model:
    """Load the model in a folder that `fit`, `train` or `Model.save` wrote, or a checkpoint of Dassl's.

    Args:
        classes: other class names to score, where the method allows it. A checkpoint of Dassl's needs them.
        settings: what is different now, such as `{"INPUT.BANDS": (4, 3, 2)}` or the place of a weights file.
            A checkpoint of Dassl's needs `TRAINER.NAME`.
        config: for a checkpoint of Dassl's, the YAML file that it was trained with.
    """
    return Model.of_saved(find_model(folder), classes, RunSpec(settings or {}, config=fspath(config)))


@contextmanager
def folder_or_temporary(out: str | Path | None) -> Iterator[Path]:
    if out is not None:
        yield Path(out).expanduser()
    else:
        with TemporaryDirectory(prefix="domainclip-") as folder:
            yield Path(folder)
