"""A stage as an ONNX file."""

import logging
import warnings
from typing import Any

import torch

from hetnet import ops
from hetnet.deployment.stages import Stage
from hetnet.system.errors import BadInputError

OPSET = 18


def to_onnx(stage: Stage) -> tuple[bytes, list[str]]:
    """The file, and the inputs that it turns out to need."""
    examples = tuple(example.clone() for example in stage.examples.values())
    options: dict[str, Any] = {"input_names": list(stage.examples), "output_names": stage.outputs, "verbose": False}
    logging.disable(logging.WARNING)  # the exporter warns of its own internals, and of packages that are not needed
    try:
        with ops.using(ops.OFF), warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(stage.eval(), examples, **options, opset_version=OPSET, dynamo=True)
    except torch.onnx.OnnxExporterError as error:
        method, cause = type(stage.actor.method).__name__, str(error.__cause__ or error).strip().splitlines()[0]
        raise BadInputError(f"the policy of {method} cannot be written as ONNX: {cause}") from error
    finally:
        logging.disable(logging.NOTSET)
    assert program is not None
    graph = program.model.graph
    for unused in [value for value in graph.inputs if not value.uses() and not value.is_graph_output()]:
        graph.inputs.remove(unused)
    for node in graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with the paths of the machine that exported
    return program.model_proto.SerializeToString(), [str(value.name) for value in graph.inputs]
