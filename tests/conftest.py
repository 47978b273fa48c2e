import os
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from domainclip.commands import main
from domainclip.registry import DATASETS, TRAINERS

# Tiny models gain nothing from threads, and threads that wait for each other crawl when another program has a core.
# This comes before PyTorch is imported, and the processes that tests start inherit it.
os.environ.update(dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1"))

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=25,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    """Reference outputs and images that are not part of the repository."""
    folder = os.environ.get("DOMAINCLIP_TEST_REFERENCE", "")
    if not (folder and Path(folder).is_dir()):
        pytest.skip("DOMAINCLIP_TEST_REFERENCE does not name the folder of reference outputs")
    return Path(folder)


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DOMAINCLIP_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.delenv("DOMAINCLIP_EXTENSIONS", raising=False)
        yield


@pytest.fixture
def forget(monkeypatch):
    """Makes this process forget the extensions, as a new one would have."""
    known = {registry: {cls.__name__.lower(): cls for cls in registry} for registry in (TRAINERS, DATASETS)}

    def run():
        monkeypatch.delenv("DOMAINCLIP_EXTENSIONS", raising=False)
        for registry, classes in known.items():
            for name in registry._classes.keys() - classes.keys():
                sys.modules.pop(registry._classes.pop(name).__module__, None)

    yield run
    run()


@pytest.fixture(scope="session")
def backbone(tmp_path_factory):
    from tiny import write_clip

    return write_clip(tmp_path_factory.mktemp("clip"))


@pytest.fixture(scope="session", params=["CLIP", "SigLIP", "BiomedCLIP"])
def any_backbone(request, backbone, tmp_path_factory):
    """A tiny model of each family of towers."""
    from tiny import write_biomedclip, write_siglip

    write = {"SigLIP": write_siglip, "BiomedCLIP": write_biomedclip}.get(request.param)
    return write(tmp_path_factory.mktemp(request.param)) if write else backbone


@pytest.fixture(scope="session")
def encoder(tmp_path_factory):
    from tiny import write_encoder

    return write_encoder(tmp_path_factory.mktemp("encoder"), depth=1, embed_dim=48)


@pytest.fixture(scope="session")
def data_root(tmp_path_factory):
    from tiny import write_images

    return write_images(tmp_path_factory.mktemp("data") / "custom").parent


@pytest.fixture(scope="session")
def arguments(backbone, encoder, data_root):
    """The arguments of `domainclip train` for a run that takes a moment: flags first, then overrides."""

    def build(trainer, folder, *flags, **overrides):
        short = {"DATASET.NUM_SHOTS": 2, "OPTIM.MAX_EPOCH": 3, "DATALOADER.TRAIN_X.BATCH_SIZE": 4}
        short |= {"DATALOADER.NUM_WORKERS": 0, "OPTIM.STEPS_PER_SHOT": 0}
        if trainer == "DCPL":
            short |= {"TRAINER.DCPL.ENCODER": encoder, "TRAINER.DCPL.ENCODER_SIZE": 32}
        common = ["--root", data_root, "--dataset-config-file", "custom", "--backbone", backbone, "--seed", 1]
        pairs = [word for pair in (short | overrides).items() for word in pair]
        return [str(word) for word in (*common, "--trainer", trainer, "--output-dir", folder, *flags, *pairs)]

    return build


@pytest.fixture(scope="session")
def train(arguments):
    def run(trainer, folder, *flags, **overrides):
        main(["train", *arguments(trainer, folder, *flags, **overrides)])
        return folder

    return run
