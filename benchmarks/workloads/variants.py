"""The workloads at other sizes, at batch 8, and with a cache of 4,096."""

import torch
from workloads import AdaptiveOde, ConjugateGradient, EarlyExit, GreedyDecoder, Transducer


class BatchDecoder(GreedyDecoder):
    """Decodes several sequences in step, until the first one stops."""

    def start(self, token, stop):
        token, stop, i, out, *caches = super().start(token, stop)
        caches = (cache.repeat(len(token), 1, 1, 1) for cache in caches)
        return token, stop, i, out[:, None].repeat(1, len(token)), *caches

    def record(self, out, position, token):
        return out.index_copy(0, position, token[None])


SHAPE_135M = (30, 576, 9, 3, 1536, 49152)
SHAPE_1B = (16, 2048, 32, 8, 8192, 128256)


def encoder(batch, length):
    inputs = torch.randn(batch, length, 768).bfloat16(), torch.tensor(2.75)
    return EarlyExit(768, 12, 12).bfloat16(), inputs


def decoder(shape, batch, length):
    model = (GreedyDecoder if batch == 1 else BatchDecoder)(*shape, length)
    return model.bfloat16(), (torch.arange(batch) + 1, torch.tensor(-1))


VARIANTS = {
    "cg_64": lambda: (ConjugateGradient(), (torch.randn(64, 64),)),
    "cg_1024": lambda: (ConjugateGradient(), (torch.randn(1024, 1024),)),
    "ode_batch8": lambda: (AdaptiveOde(64, 256, 10.0), (torch.randn(8, 64),)),
    "ode_wide": lambda: (AdaptiveOde(128, 512, 10.0), (torch.randn(256, 128),)),
    "rnnt_320": lambda: (Transducer(320, 256), (torch.randn(400, 320),)),
    "rnnt_1024": lambda: (Transducer(1024, 4096), (torch.randn(150, 1024),)),
    "early_exit_batch8": lambda: encoder(8, 64),
    "early_exit_384": lambda: encoder(1, 384),
    "decode_135m_batch8": lambda: decoder(SHAPE_135M, 8, 256),
    "decode_1b_batch8": lambda: decoder(SHAPE_1B, 8, 256),
    "decode_135m_cache4096": lambda: decoder(SHAPE_135M, 1, 4096),
    "decode_1b_cache4096": lambda: decoder(SHAPE_1B, 1, 4096),
}


def make(name, device):
    torch.manual_seed(0)
    with torch.device(device):
        model, inputs = VARIANTS[name]()
    return model.eval().requires_grad_(False), inputs
