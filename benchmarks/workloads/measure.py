"""Builds, times and checks one workload with one system, in a process of its own."""

import functools
import os
import statistics
import tempfile
import time
import traceback

XLA_GRAPHS = (
    "--xla_gpu_enable_command_buffer=FUSION,CUBLAS,CUBLASLT,CUDNN,CUSTOM_CALL,CONDITIONAL,WHILE"
    " --xla_gpu_graph_min_graph_size=1"
)
TIMING_SECONDS = 1.5


def timed(function, *args):
    start = time.perf_counter()
    result = function(*args)
    return time.perf_counter() - start, result


def time_calls(call):
    times = [timed(call)[0]]
    # The first call warms the clocks up, unless it is long enough not to need that.
    times = times if times[0] > TIMING_SECONDS else []
    while not times or (sum(times) < TIMING_SECONDS and len(times) < 200):
        times.append(timed(call)[0])
    return times


class Measurement:
    """Imports wait until the environment has been set for the system."""

    def __init__(self, name, system, device, size):
        import forward
        import generation
        import loops
        import torch
        import variants
        import workloads

        torch._dynamo.config.recompile_limit = 64
        torch.set_grad_enabled(False)
        self.system, self.device, self.figures = system, device, {}
        self.generates = name in generation.REQUESTS
        if name in variants.VARIANTS:
            self.model, self.inputs = variants.make(name, device)
        else:
            homes = {
                workloads: workloads.NAMES,
                loops: loops.NAMES,
                forward: forward.PASSES,
                generation: generation.REQUESTS,
            }
            home = next(module for module, names in homes.items() if name in names)
            self.model, self.inputs = home.make(name, size, device)
        # A later tensor could otherwise pin a large block that only made the model.
        torch.cuda.empty_cache()
        self.synchronize = torch.cuda.synchronize if device == "cuda" else lambda: None

    def build_peer(self):
        if self.system.startswith("jax"):
            from peers_jax import jit

            return jit(self.model, self.inputs)
        import generation
        import peers_torch

        peers = generation if self.generates else peers_torch
        return getattr(peers, self.system)(self.model, self.inputs)

    def build_ours(self):
        """Does what `monograph.compile` does, timing each step."""
        import generation

        import monograph
        from monograph import _compile

        if self.generates:
            task, batch = self.model, len(self.inputs[0])
            generate = monograph.hf.compile_generate(task.model, task.max_length, batch_size=batch)
            return functools.partial(generation.afresh, generate, **task.options)
        cond = self.system.partition("_")[2] or "auto"
        self.figures["trace_s"], module = timed(_compile._import, self.model, self.inputs, None, ())
        target = _compile._target_of(module.gpu)
        options = target, cond, _compile._multiprocessors_of(module.gpu, target)
        self.figures["compile_s"], _ = timed(_compile.compile_mlir, module.mlir, *options)
        self.figures["load_s"], program = timed(_compile.build, module, target, cond)
        return program

    def build(self):
        start = time.perf_counter()
        self.run = self.build_ours() if self.system.startswith("monograph") else self.build_peer()
        self.figures["first_call_s"], _ = timed(self.call)
        self.figures["build_s"] = time.perf_counter() - start
        if self.generates and self.device == "cuda":
            import torch

            # Others that are still building need the room.
            torch.cuda.empty_cache()

    def call(self):
        results = self.run(*self.inputs)
        self.synchronize()
        return results

    def peak_bytes(self):
        """Counts the weights too. PyTorch's graphs hold memory that is reserved, not allocated."""
        import torch

        if self.system.startswith("jax"):
            import jax

            return jax.devices()[0].memory_stats()["peak_bytes_in_use"]
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
        self.call()
        ours = 0
        if self.system.startswith("monograph"):
            import monograph

            ours = monograph.runtime.max_memory_allocated()
        return torch.cuda.max_memory_reserved() + ours

    def time(self):
        import torch

        times = time_calls(self.call)
        self.figures.update(ms=statistics.median(times) * 1e3, calls=len(times))
        self.figures["hardware"] = "CPU"
        if self.device == "cuda":
            self.figures.update(peak_bytes=self.peak_bytes(), hardware=torch.cuda.get_device_name())
        self.results = self.call()
        if self.generates:
            self.figures["work"] = self.results.shape[1]
        elif not isinstance(self.results, torch.Tensor):
            self.figures["work"] = float(self.results[-1])

    def check(self):
        import agreement

        # Sampling compiles a second program, at the first call.
        program = self.run.args[0].programs[-1] if self.generates else self.run
        program.check()
        report = program.report()
        self.figures.update(nodes=report["nodes"], pools=report["pools"])
        agreement.check(self.model, self.inputs, self.results)
        self.figures["agrees"] = True


def serve(parent, kind, name, system, device, size):
    """Builds and answers, then waits for its turn to be timed and answers again."""
    os.environ.update(
        XLA_PYTHON_CLIENT_PREALLOCATE="false",
        TORCHINDUCTOR_COMPILE_THREADS="2",
        OMP_NUM_THREADS="1",
    )
    if system in ("jax_graphs", "jax_unrolled"):
        unroll = "8" if system == "jax_unrolled" else "1"
        os.environ.update(XLA_FLAGS=XLA_GRAPHS, JAX_LOOP_UNROLL=unroll)
    figures = {}
    try:
        with tempfile.TemporaryDirectory() as cache:
            os.environ["MONOGRAPH_CACHE_DIR"] = cache
            measurement = kind(name, system, device, size)
            figures = measurement.figures
            measurement.build()
        parent.send(figures)
        parent.recv()
        measurement.time()
        if system.startswith("monograph"):
            measurement.check()
        parent.send(figures)
    except Exception as error:
        traceback.print_exc(limit=-4)
        parent.send(figures | {"error": f"{type(error).__name__}: {str(error)[:300]}"})
