"""PromptSRC against values that were worked out by hand."""

import math
import re
from pathlib import Path

import pytest
import torch

from domainclip import DomainClipError
from domainclip.commands import train as command
from domainclip.engine import Batch
from domainclip.engine.launch import prepare


@pytest.fixture
def learner(arguments, tmp_path):
    settings = {"TRAINER.PROMPTSRC.GPA_MEAN": 2, "OPTIM.LR": 0.1, "OPTIM.WARMUP_EPOCH": 0}
    return prepare(command.spec_of(command.parse(arguments("PromptSRC", tmp_path, **settings)))).learner


def test_the_loss(learner):
    trainer = learner.trainer
    # One image and two classes in a plane. The cosines are 1 and 0 for the student, and 0.96 and 0.8 for the teacher.
    trainer.image_features, trainer.text_features = lambda _: torch.tensor([[1.0, 0]]), lambda: torch.eye(2)
    trainer.clip.image, trainer.frozen_text = lambda _: torch.tensor([[3.0, 4]]), torch.tensor([[0.8, 0.6], [0, 1]])
    trainer.clip.logit_scale = 10
    terms = trainer.loss(Batch(torch.zeros(1), torch.tensor([1]), torch.tensor([0])))
    first = 1 / (1 + math.exp(-1.6))
    divergence = first * math.log(first * (1 + math.exp(-10))) + (1 - first) * math.log(
        (1 - first) * (1 + math.exp(10))
    )
    expected = {"ce": 10.0000454, "text": 25 * (0.2 + 0.6) / 4, "image": 10 * (0.4 + 0.8) / 2, "kl": divergence / 2}
    assert {name: float(term) for name, term in terms.items()} == pytest.approx({"loss": 21.6136, **expected}, abs=1e-4)


def test_the_final_model_is_the_gaussian_mean_of_the_epochs(learner):
    learner.prepare()
    ends = []
    for batch in learner.remaining_batches():
        learner.step(batch)
        if learner.is_between_epochs:
            ends.append(learner.trainer.flat_prompts().clone())
            learner.finish()
            assert torch.equal(learner.trainer.flat_prompts(), ends[-1]) == (len(ends) < 3)
    learner.finish()
    torch.testing.assert_close(
        learner.trainer.flat_prompts(), torch.tensor([0.274069, 0.451863, 0.274069]) @ torch.stack(ends)
    )


def test_a_key_of_dassls_batch_is_answered_with_the_fields(learner):
    for batch in (next(learner.remaining_batches()), next(learner._data.train())):
        with pytest.raises(DomainClipError, match=r"no key 'img'.*batch\.images, batch\.labels"):
            batch["img"]
        assert batch[1] is batch.labels


def test_the_docs_show_the_trainers_own_code():
    checkout = Path(__file__).parents[1]
    section = (checkout / "docs/extending.md").read_text(encoding="utf-8").partition("### A custom loss")[2]
    shown = re.search(r"```python\nclass PromptSRC\(Trainer\):\n(.*?)```", section, re.DOTALL)[1]
    assert all(part in (checkout / "trainers/promptsrc.py").read_text() for part in shown.split("\n\n"))
