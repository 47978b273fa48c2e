"""The `domainclip` command. Each sub-command is a module with `add_arguments(parser)` and `run(args)`."""

import argparse
import importlib
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from domainclip.errors import DomainClipError
from domainclip.memory import keep_freed_memory

COMMANDS = {
    "fit": "make a model from a folder or a table of labelled images",
    "evaluate": "measure a model's accuracy on new labelled images",
    "predict": "classify images into a CSV file, or a scene into a map",
    "explain": "draw an image's likeliest classes, and the patches that match",
    "export": "write a model as an ONNX file, which runs without PyTorch",
    "train": "train a method on a data set, or evaluate a saved model",
    "sweep": "do the runs behind a table or a figure, on one GPU, several, or Slurm",
    "report": "make a table or a figure from finished runs",
    "bench": "time the trainers beside the published formulation",
    "check-gpu": "check a GPU's results against the CPU's, and time it",
    "download": "download data sets ahead of their first use",
}


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="domainclip", description="Adapt CLIP to your images from a few examples.")
    subparsers = parser.add_subparsers(dest="command", required=True)
    for name, summary in COMMANDS.items():
        # These modules import torch only inside `run`, so that --help answers at once.
        module = importlib.import_module(f"{__name__}.{name.replace('-', '_')}")
        subparser = subparsers.add_parser(name, help=summary, description=summary)
        module.add_arguments(subparser)
        subparser.set_defaults(run=module.run)
    words = sys.argv[1:] if argv is None else list(argv)
    # The scripts put a user's flags between settings, which argparse allows only without sub-commands.
    chosen = subparsers.choices.get(words[0]) if words else None
    args = chosen.parse_intermixed_args(words[1:]) if chosen else parser.parse_args(words)
    with running():
        args.run(args)


@contextmanager
def running() -> Iterator[None]:
    """Wrap a command's work, so that an error that the user can put right gives a message and no traceback."""
    keep_freed_memory()
    try:
        yield
    except (DomainClipError, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        print("Interrupted. Run the same command again to go on.", file=sys.stderr)
        sys.exit(130)
