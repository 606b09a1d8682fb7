"""PyTorch's ways to run a workload. Each builder takes (model, inputs) and returns a callable."""

import functools
from collections.abc import Callable

import torch
from forward import Forward
from loops import PortableLoop
from torch import Tensor
from workloads import EarlyExit, Transducer


def eager(model, inputs):
    """Python decides every branch and every iteration."""
    if isinstance(model, Forward):
        return model
    if isinstance(model, PortableLoop):
        return model.run_eagerly

    def exit_early(x, threshold):
        confidence = torch.zeros_like(threshold)
        for layer in model.layers:
            x, confidence = layer(x, confidence)
            if confidence > threshold:
                break
        return x, confidence

    def step(*state):
        if not isinstance(model, Transducer):
            return model.step(*state)
        is_label, label = model.choose(*state)
        return state[0], *(model.emit if is_label else model.skip)(label, *state[1:])

    def loop(*inputs):
        state = model.start(*inputs)
        while model.keep_going(*state):
            state = step(*state)
        return model.finish(*state)

    return exit_early if isinstance(model, EarlyExit) else loop


def compiled(model, inputs):
    """What a user tries first: the whole program under torch.compile."""
    return torch.compile(model, mode="reduce-overhead", fullgraph=True)


def aoti(model, inputs):
    package = torch._inductor.aoti_compile_and_package(torch.export.export(model, inputs))
    return torch._inductor.aoti_load_package(package)


def assign(targets, values):
    for target, value in zip(targets, values, strict=False):
        if target is not value:
            target.copy_(value)


def graphed(model, inputs, options=None):
    """What an expert writes: Inductor's kernels in CUDA graphs, the host reading each predicate."""

    def fuse(block):
        return torch.compile(block, fullgraph=True, dynamic=False, options=options)

    def record(block):
        block()
        torch.cuda.synchronize()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            block()
        return graph.replay

    def capture(block, *arguments):
        return record(functools.partial(fuse(block), *arguments))

    flag = torch.zeros((), dtype=torch.bool, device="cuda")
    if isinstance(model, EarlyExit):
        x, threshold, confidence = inputs[0].clone(), inputs[1].clone(), torch.zeros_like(inputs[1])

        def run_layer(layer):
            assign((x, confidence), layer(x, confidence))
            flag.copy_(confidence > threshold)

        layers = [capture(run_layer, layer) for layer in model.layers]

        def exit_early(*inputs):
            assign((x, threshold), inputs)
            confidence.zero_()
            for layer in layers:
                layer()
                if flag:
                    break
            return x, confidence

        return exit_early

    state = [s.clone() for s in model.start(*inputs)]
    reset = capture(lambda: assign(state, model.start(*inputs)))
    if isinstance(model, Transducer):
        label, last = torch.zeros(1, dtype=torch.int64, device="cuda"), state[0].shape[0] - 1

        @fuse
        def choose():
            assign((flag, label), model.choose(*state[:6], state[6].clamp(max=last), state[7]))

        # The counters get a kernel of their own: fused with the rest, torch 2.11 gave other labels.
        @fuse
        def predict():
            assign(state[1:5], model.emit(label, *state[1:]))

        @fuse
        def next_label():
            assign((state[5], state[7]), (state[5] + 1, state[7] + 1))

        @fuse
        def next_frame():
            assign(state[6:], (state[6] + 1, torch.zeros_like(state[7])))

        first = record(choose)
        emit, skip = (
            record(lambda: (predict(), next_label(), choose())),
            record(lambda: (next_frame(), choose())),
        )

        def transduce(*_):
            reset()
            first()
            for _ in range(last + 1):
                while flag:
                    emit()
                skip()
            return model.finish(*state)

        return transduce

    def advance():
        assign(state, model.step(*state))
        flag.copy_(model.keep_going(*state))

    step = capture(advance)

    def loop(*_):
        reset()
        step()
        while flag:
            step()
        return model.finish(*state)

    return loop


def graphed_tuned(model, inputs):
    return graphed(model, inputs, {"coordinate_descent_tuning": True})


def captured(model: Forward, x: Tensor, fuses: bool) -> Callable[[Tensor], Tensor]:
    """A forward pass in one CUDA graph, set up as an expert would."""
    from transformers import masking_utils

    # Once traced or captured, Transformers makes a mask of ones, which rules out flash attention.
    masking_utils._ignore_bidirectional_mask_sdpa = lambda *args, **kwargs: True
    if model.model.config.model_type == "resnet":
        torch.backends.cudnn.benchmark = True
        model, x = (each.to(memory_format=torch.channels_last) for each in (model, x))
    run = torch.compile(model) if fuses else model
    for _ in range(3):
        run(x)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = run(x)

    def replay(_: Tensor) -> Tensor:
        graph.replay()
        return result

    # The graph holds only addresses.
    replay.keeps = run, x
    return replay


def eager_graph(model: Forward, inputs: tuple[Tensor]) -> Callable[[Tensor], Tensor]:
    return captured(model, *inputs, fuses=False)


def inductor_graph(model: Forward, inputs: tuple[Tensor]) -> Callable[[Tensor], Tensor]:
    return captured(model, *inputs, fuses=True)
