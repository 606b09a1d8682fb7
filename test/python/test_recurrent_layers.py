"""`nn.LSTM`, `nn.GRU` and `nn.RNN`. On a GPU, eager gives them and their weights to cuDNN."""

import functools

import pytest
import torch
from torch import nn
from torch_helpers import DEVICE

import monograph

LAYERS = {
    "lstm": functools.partial(nn.LSTM, num_layers=2, batch_first=True),
    "projected": functools.partial(nn.LSTM, num_layers=2, proj_size=3, bidirectional=True),
    "projected_without_bias": functools.partial(nn.LSTM, proj_size=3, bias=False),
    "gru": functools.partial(nn.GRU, num_layers=2, bidirectional=True, dropout=0.5),
    "tanh": functools.partial(nn.RNN, bias=False, batch_first=True),
    "relu": functools.partial(nn.RNN, nonlinearity="relu"),
}


def make(name):
    torch.manual_seed(0)
    return LAYERS[name](4, 5).to(DEVICE).eval(), torch.randn(3, 2, 4, device=DEVICE)


def check(source, module, x):
    program = monograph.compile(source, (x.clone(),))
    assert not program.report()["outside"]
    monograph.verify(program, module, (x,))


class Repeat(nn.Module):
    """Its write in place has the importer look for views among the results of every op."""

    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, x):
        output, state = self.layer(x)
        while x.abs().sum() > 4:
            if x.abs().sum() > 8:
                output, state = self.layer(x, state)
            x.mul_(0.5)
        return output, state


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_agrees_with_eager(name):
    layer, x = make(name)
    check(layer, layer, x)


@pytest.mark.parametrize("name", ["lstm", "gru", "tanh"])
def test_a_layer_in_a_branch_in_a_loop(name):
    layer, x = make(name)
    module = Repeat(layer).eval()
    check(module, module, x)


def test_a_sequence_without_a_batch():
    layer, x = make("lstm")
    check(layer, layer, x[0])


def test_weights_that_lie_in_one_buffer():
    """That is how cuDNN has them."""
    layer, x = make("lstm")
    nn.utils.vector_to_parameters(
        nn.utils.parameters_to_vector(layer.parameters()), layer.parameters()
    )
    module = Repeat(layer).eval()
    check(module, module, x)


def test_an_exported_layer_beside_a_write():
    class Halve(Repeat):
        def forward(self, x):
            return self.layer(x.mul_(0.5))

    layer, x = make("gru")
    module = Halve(layer).eval()
    monograph.verify(monograph.compile(torch.export.export(module, (x.clone(),))), module, (x,))


def test_dropout_in_training_is_refused():
    layer, x = make("gru")
    with pytest.raises(monograph.CompileError, match="training mode"):
        monograph.compile(layer.train(), (x,))


def test_autocast_is_refused():
    layer, x = make("lstm")

    def narrowed(x):
        with torch.autocast(DEVICE):
            return layer(x)

    with pytest.raises(
        monograph.CompileError, match=r"test_recurrent_layers.py:\d+.*under autocast"
    ):
        monograph.compile(narrowed, (x,))


def test_the_function_in_pytorchs_own_branch():
    class Sometimes(nn.Module):
        def __init__(self):
            super().__init__()
            self.weights = nn.ParameterList(nn.LSTM(4, 4).parameters())

        def run(self, x):
            state, weights = (x[:1], x[1:2]), list(self.weights)
            return torch.lstm(x, state, weights, True, 1, 0.0, False, False, False)[0].clone()

        def forward(self, x):
            return torch.cond(x.sum() > 0, self.run, lambda x: x + 1, (x,))

    module, x = Sometimes().to(DEVICE).eval(), torch.rand(3, 2, 4, device=DEVICE)
    torch.testing.assert_close(monograph.compile(module, (x,))(x), module.run(x))
