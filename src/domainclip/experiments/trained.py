"""Finding the model for a test script when the user names no domain encoder."""

import logging

from domainclip.engine.folder import RunFolder
from domainclip.engine.model_file import read_model
from domainclip.errors import require
from domainclip.experiments.protocols import Experiment, Step

logger = logging.getLogger(__name__)


def with_trained_encoder(experiment: Experiment, step: Step) -> Experiment:
    """The experiment with the encoder that the model of this step was trained with.

    `auto` may mean another encoder now than it did in training, because weights have been added or removed since.
    """
    if not (experiment.leaves_encoder_open and step(experiment).model):
        return experiment
    folders = experiment.folders_with_any_encoder(lambda own: step(own).model or step(own))
    files = [file for folder in folders if (file := RunFolder(folder).model).is_file()]
    names = [read_model(file).settings[experiment.encoder_key] for file in files]
    if len(names) == 1:
        return experiment.with_encoder(names[0])
    if names:
        several = f"Models were trained with several encoders: {', '.join(names)}."
        advice = "put LSDM=<encoder> before the script."
        require(experiment.encoder in names, f"{several} To choose one, {advice}")
        logger.warning("%s This tests the one with %s. For another, %s", several, experiment.encoder, advice)
    return experiment
