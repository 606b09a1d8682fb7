"""Makes one input of a tensor that a program takes both as a buffer and as a constant.

That happens if a module registers a tensor, but reads it by way of another object, such as a cache.
"""

import copy

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind

from .rewriting import placeholders, recompile, with_graph


def merge_duplicates(program: ExportedProgram) -> ExportedProgram:
    """Returns the program itself if it has none."""
    stored = program.state_dict | program.constants
    specs = list(enumerate(program.graph_signature.input_specs))
    buffers = {id(stored[str(s.target)]): n for n, s in specs if s.kind == InputKind.BUFFER}
    twins = {
        number: buffers[id(tensor)]
        for number, spec in specs
        if spec.kind == InputKind.CONSTANT_TENSOR
        and id(tensor := stored[str(spec.target)]) in buffers
    }
    if not twins:
        return program
    module = copy.deepcopy(program.graph_module)
    inputs, stand_ins = placeholders(module.graph), {}
    for constant, buffer in twins.items():
        inputs[constant].replace_all_uses_with(inputs[buffer])
        inputs[constant].meta["val"] = inputs[constant].meta["val"].new_empty(0)
        stand_ins[str(specs[constant][1].target)] = torch.empty(0)
    recompile(module)
    merged = with_graph(program, module)
    merged._constants = program.constants | stand_ins
    return merged
