"""Small seeded models, quantized by torchao or saved and loaded through compressed-tensors."""

import pytest
import torch
import transformers
from torch_helpers import DEVICE

WIDTH, GROUP, VOCABULARY = 64, 32, 100


def llama(dtype=torch.float32, **overrides):
    sizes = {"hidden_size": WIDTH, "intermediate_size": 96, "vocab_size": VOCABULARY}
    sizes |= {"num_hidden_layers": 1, "num_attention_heads": 2, "initializer_range": 0.2}
    torch.manual_seed(0)
    config = transformers.LlamaConfig(eos_token_id=None, pad_token_id=0, **sizes | overrides)
    return transformers.AutoModelForCausalLM.from_config(config, dtype=dtype).eval()


def layers(dtype=torch.float32, width=WIDTH):
    """Returns an embedding and two linear layers, and tokens for them."""
    torch.manual_seed(0)
    parts = torch.nn.Embedding(VOCABULARY, width), torch.nn.Linear(width, 96), torch.nn.ReLU()
    model = torch.nn.Sequential(*parts, torch.nn.Linear(96, 41, bias=False))
    return model.to(dtype).eval().requires_grad_(False), torch.randint(VOCABULARY, (3,))


def torchao_config(name):
    ao = pytest.importorskip("torchao.quantization")
    group, asymmetric = ao.PerGroup(GROUP), ao.MappingType.ASYMMETRIC
    # Otherwise torchao turns TF32 on in the whole process.
    quiet = {"set_inductor_config": False}
    return {
        "int8": lambda: ao.Int8WeightOnlyConfig(**quiet),
        "int8_groups": lambda: ao.Int8WeightOnlyConfig(granularity=group, **quiet),
        "intx8_rows": lambda: ao.IntxWeightOnlyConfig(torch.int8, ao.PerAxis(0), asymmetric),
        "int4": lambda: ao.IntxWeightOnlyConfig(torch.int4, group),
        "int4_zeros": lambda: ao.IntxWeightOnlyConfig(torch.int4, group, asymmetric),
        "int4_rows": lambda: ao.IntxWeightOnlyConfig(torch.int4, ao.PerAxis(0)),
        "fp8": lambda: ao.Float8WeightOnlyConfig(**quiet),
        "fp8_e5m2": lambda: ao.Float8WeightOnlyConfig(torch.float8_e5m2, **quiet),
        "int4_plain": lambda: ao.Int4WeightOnlyConfig(GROUP, **quiet),
        "int4_tiled": lambda: ao.Int4WeightOnlyConfig(
            GROUP, int4_packing_format="tile_packed_to_4d", **quiet
        ),
        "dynamic": lambda: ao.Int8DynamicActivationInt8WeightConfig(**quiet),
    }[name]()


def with_torchao(model, name, kinds=(torch.nn.Linear, torch.nn.Embedding)):
    config = torchao_config(name)
    ao = pytest.importorskip("torchao.quantization")
    ao.quantize_(model, config, lambda module, _: isinstance(module, kinds))
    return model


def _calibrate(layer):
    """Chooses each block's scale and zero point from its extremes."""
    utils = pytest.importorskip("compressed_tensors.quantization.utils")
    arguments, weight = layer.quantization_scheme.weights, layer.weight
    block = {
        "tensor": weight.shape,
        "channel": (1, weight.shape[1]),
        "group": (1, arguments.group_size),
        "block": arguments.block_structure,
    }[arguments.strategy]
    least, most = (
        sign * torch.nn.functional.max_pool2d(sign * weight[None], block, ceil_mode=True)[0]
        for sign in (-1, 1)
    )
    scale, zero = utils.calculate_qparams(least, most, arguments)
    layer.weight_scale.copy_(scale.view_as(layer.weight_scale))
    if hasattr(layer, "weight_zero_point"):
        layer.weight_zero_point.copy_(zero.view_as(layer.weight_zero_point))
    if hasattr(layer, "weight_g_idx"):
        layer.weight_g_idx.copy_(torch.randperm(weight.shape[1]) // arguments.group_size)


@torch.no_grad()
def with_compressed_tensors(model, format, weights, activations=None, ignore=()):
    """Compresses a model in place, and returns the object that did it."""
    library = pytest.importorskip("compressed_tensors.quantization")
    compressors = pytest.importorskip("compressed_tensors.compressors")
    targets = ["Linear"] if activations or ignore else ["Linear", "Embedding"]
    scheme = {"targets": targets, "weights": weights, "input_activations": activations}
    config = library.QuantizationConfig(config_groups={"all": scheme}, ignore=list(ignore))
    library.apply_quantization_config(model, config)
    for layer in model.modules():
        if hasattr(layer, "quantization_scheme"):
            _calibrate(layer)
    compressor = compressors.ModelCompressor.from_pretrained_model(
        model, quantization_format=format
    )
    compressor.compress_model(model)
    return compressor


def checkpoint(folder, *scheme, dtype=torch.float32):
    """Saves a compressed Llama, and returns it as Transformers loads it."""
    model = llama(dtype)
    compressor = with_compressed_tensors(model, *scheme, ignore=["lm_head"])
    model.save_pretrained(folder)
    compressor.update_config(folder)
    return transformers.AutoModelForCausalLM.from_pretrained(folder, device_map=DEVICE)
