"""Products, attention and convolutions, and the library calls that they become."""

import jax
import jax.numpy as jnp
import pytest
from jax import lax
from jax_helpers import agrees, integers, normal

import monograph.jax


def small(dtype, *shape):
    """Sums of their products are exact."""
    return integers(-2, 3, *shape).astype(jnp.dtype(dtype))


def libraries(function, *shapes):
    """Returns the kind of each library call that an H100 would make, and its number of kernels."""
    args = [jax.ShapeDtypeStruct(shape, jnp.bfloat16) for shape in shapes]
    report = monograph.jax.compile(function, args, target="sm_90", cudnn=True).report()
    return [call["kind"] for call in report["library_calls"]], report["nodes"]["kernel"]


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint8", "int32", "bfloat16", "float32"])
def test_products(dtype):
    wide = jnp.float32 if "float" in dtype else jnp.int32

    def function(a, b):
        specs = "bij,bjk->bik", "bij,cjk->kcib", "bij,bjk->k", "bij,bjk->bki", "bij,bjk->jik"
        return (
            [jnp.einsum(spec, a, b) for spec in specs],
            lax.dot_general(b, a, (((1,), (2,)), ((0,), (0,)))),
            lax.dot_general(a[0], b[0], (((), ()), ((), ()))),
            jnp.matmul(a[0], b[0], preferred_element_type=wide),
            a[0, 0] @ b[0, :, 0],
        )

    agrees(function, small(dtype, 2, 3, 4), small(dtype, 2, 4, 5), tolerance=0)


def test_a_large_product():
    agrees(lambda a, b: a @ b.T, small("float32", 200, 256), small("float32", 300, 256))


@pytest.mark.parametrize("heads", [4, 2])
def test_attention(heads):
    def function(q, k, v):
        return jax.nn.dot_product_attention(q, k, v, is_causal=True)

    agrees(function, normal(2, 16, 4, 8), normal(2, 16, heads, 8), normal(2, 16, heads, 8, seed=1))


def flax_attention(q, k, v):
    import flax.linen

    return flax.linen.dot_product_attention(q, k, v)


@pytest.mark.parametrize(
    "attend",
    [
        jax.nn.dot_product_attention,
        lambda *qkv: jax.nn.dot_product_attention(*qkv, is_causal=True),
        lambda q, k, v: jax.nn.dot_product_attention(q, k[:, :, :2], v[:, :, :2]),
        flax_attention,
    ],
)
def test_large_attention_goes_to_cudnn(attend):
    assert libraries(attend, *[(2, 1024, 8, 64)] * 3)[0] == ["fused_attention"]


def test_a_causal_mask_and_a_gelu_need_no_kernel():
    def attend(q, k, v):
        return jax.nn.dot_product_attention(q, k, v, is_causal=True)

    assert libraries(attend, *[(2, 1024, 8, 64)] * 3) == (["fused_attention"], 0)
    dense = libraries(lambda x, w, b: jax.nn.gelu(x @ w + b), (4096, 1024), (1024, 4096), (4096,))
    assert dense == (["matmul"], 0)


def test_large_products_and_convolutions_go_to_libraries():
    def convolve(x, w, b):
        layouts = "NHWC", "OHWI", "NHWC"
        return jax.nn.relu(lax.conv_general_dilated(x, w, (1, 1), "SAME", None, None, layouts) + b)

    dense = libraries(lambda x, w, b: jax.nn.relu(x @ w + b), (8, 512, 512), (512, 1024), (1024,))
    assert dense == (["matmul"], 0)
    layer = libraries(convolve, (32, 56, 56, 64), (64, 3, 3, 64), (64,))
    assert layer == (["fused_convolution"], 0)


CONVOLUTIONS = {
    "plain": {},
    "strided": {"window_strides": (2, 3), "padding": ((2, 0), (-1, 3))},
    "dilated": {"rhs_dilation": (2, 1), "padding": "SAME"},
    "grouped": {"feature_group_count": 2},
    "batch_grouped": {"batch_group_count": 2},
    "transposed": {"lhs_dilation": (2, 3), "rhs_dilation": (1, 2), "padding": ((2, 3), (0, 4))},
    "transposed_grouped": {"lhs_dilation": (2, 1), "feature_group_count": 2},
    "transposed_strided": {"lhs_dilation": (2, 2), "window_strides": (3, 1)},
}


@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_convolutions_and_their_gradients(name):
    options = {"window_strides": (1, 1), "padding": ((0, 0), (0, 0))} | CONVOLUTIONS[name]

    def convolve(x, w):
        return lax.conv_general_dilated(x, w, dimension_numbers=("NHWC", "HWIO", "NHWC"), **options)

    def function(x, w):
        y, pull_back = jax.vjp(convolve, x, w)
        return y, pull_back(y)

    channels = 4 // options.get("feature_group_count", 1)
    agrees(function, small("float32", 2, 7, 6, 4), small("float32", 3, 2, channels, 6), tolerance=0)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "bfloat16"])
@pytest.mark.parametrize("rank", [0, 1, 3])
def test_convolutions_of_other_ranks_and_types(dtype, rank):
    def function(x, w):
        wide = jnp.float32 if dtype == "bfloat16" else jnp.int32
        return lax.conv(x, w, (1,) * rank, "SAME", preferred_element_type=wide)

    agrees(function, small(dtype, 2, 3, *[5] * rank), small(dtype, 4, 3, *[2] * rank), tolerance=0)
