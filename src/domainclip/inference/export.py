"""A model as one ONNX graph, from 8-bit pixels to probabilities."""

import json
import warnings
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn

from domainclip import log
from domainclip.data.extras import needs_extra
from domainclip.errors import DomainClipError, require
from domainclip.features import ImageFiles
from domainclip.files import write_bytes

if TYPE_CHECKING:
    from domainclip.inference.model import Model

EXPORT_FORMAT, OPSET, TOLERANCE = 1, 20, 1e-3
_MOST_BYTES = 2**31  # of a protocol buffer
_INPUTS, _OUTPUTS = ("pixels", "band_statistics"), ("probabilities", "familiar")


class _OneImage(nn.Module):
    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = model

    def forward(self, pixels: Tensor, *statistics: Tensor) -> tuple[Tensor, ...]:
        images = self.model.trainer.clip.image.normalize(pixels.permute(2, 0, 1)[None])
        files = ImageFiles((), lambda: images, (lambda: statistics[0][None]) if statistics else None)
        logits, familiar = self.model.outputs(files)
        return (logits.softmax(dim=-1)[0], *(() if familiar is None else (familiar[0],)))


def export(model: Model, path: Path) -> None:
    """Write the graph of a float32 model on the CPU, once ONNX Runtime has given the model's own results with it."""
    with needs_extra("onnx", "Exporting"):
        import onnxruntime
        import onnxscript  # noqa: F401 (PyTorch's exporter needs it)

    module, probes = _OneImage(model).eval(), _probes(model)
    first, *others = zip(*probes.values(), strict=True)
    with torch.no_grad(), warnings.catch_warnings(action="ignore"), log.silenced("torch.onnx", "onnxscript"):
        # This also fills the trainer's caches, so that what depends on no image becomes a constant.
        expected = torch.stack([module(*probe)[0] for probe in others]).numpy()
        graph = _over_batch(_traced(module, first))
    for key, value in _metadata(model).items():
        graph.metadata_props.add(key=key, value=json.dumps(value))
    content = graph.SerializeToString()
    del graph
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    difference = np.abs(
        session.run(_OUTPUTS[:1], {name: own[1:].numpy() for name, own in probes.items()})[0] - expected
    ).max()
    require(
        difference <= TOLERANCE,
        f"The graph's probabilities differ from the model's by {difference:.2g}, so {path} is not written. "
        f"{model.cfg.TRAINER.NAME} may draw random numbers, or keep state between images.",
    )
    write_bytes(path, content)


def _probes(model: Model) -> dict[str, Tensor]:
    """The graph's inputs for three images of coloured blocks."""
    generator, others = torch.Generator().manual_seed(0), len(model.reader.other_bands)
    blocks = torch.randint(256, (3, 3, 6, 6), generator=generator, dtype=torch.uint8)
    pixels = nn.functional.interpolate(blocks, model.trainer.clip.image.size).permute(0, 2, 3, 1).contiguous()
    statistics = [torch.rand(3, 2 * (3 + others), generator=generator)] if others else []
    return dict(zip(_INPUTS, [pixels, *statistics], strict=False))


def _traced(module: _OneImage, inputs: tuple[Tensor, ...]) -> Any:
    import onnxscript.optimizer

    name, names = module.model.cfg.TRAINER.NAME, [f"one_{own}" for own in _INPUTS[: len(inputs)]]
    try:
        program = torch.onnx.export(
            module, inputs, input_names=names, opset_version=OPSET, optimize=False, verbose=False
        )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise DomainClipError(f"PyTorch cannot turn the `logits` of {name} into an ONNX graph: {cause}") from error
    assert program
    # Without the limit on inputs, the few rows that the prompts need take the place of the table of all words.
    onnxscript.optimizer.optimize(program.model, input_size_limit=_MOST_BYTES)
    size = sum(value.const_value.nbytes for value in program.model.graph.initializers.values() if value.const_value)
    require(size < _MOST_BYTES, f"The model takes {size / 1e9:.1f} GB in float32, and one ONNX file holds 2.1 GB.")
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # these hold stack traces, with the paths of this computer
    return program.model_proto


def _over_batch(one: Any) -> Any:
    """Wrap a graph for one image in a loop over a batch.

    A trainer's code may depend on the batch's size in any way, so a graph that was traced holds for one size only.
    """
    from onnx import helper

    def batched(value: Any, name: str) -> Any:
        tensor = value.type.tensor_type
        return helper.make_tensor_value_info(
            name, tensor.elem_type, ["batch", *(d.dim_value for d in tensor.shape.dim)]
        )

    body, inputs, outputs = one.graph, _INPUTS[: len(one.graph.input)], _OUTPUTS[: len(one.graph.output)]
    loop = helper.make_node("Scan", inputs, outputs, body=body, num_scan_inputs=len(inputs))
    ends = list(map(batched, body.input, inputs, strict=True)), list(map(batched, body.output, outputs, strict=True))
    graph = helper.make_graph([loop], "domainclip", *ends)
    return helper.make_model(
        graph,
        ir_version=one.ir_version,
        opset_imports=one.opset_import,
        producer_name="domainclip",
        producer_version=version("domainclip"),
    )


def _metadata(model: Model) -> dict[str, Any]:
    tower, reader = model.trainer.clip.image, model.reader
    return {
        "format": EXPORT_FORMAT,
        "labels": model.labels,
        "size": tower.size,
        "resize_mode": tower.resize_mode,
        "interpolation": model.cfg.INPUT.INTERPOLATION,
        "bands": model.shown_bands,
        "other_bands": reader.other_bands,
        "value_range": reader.value_range,
        "logarithmic": reader.logarithmic,
    }
