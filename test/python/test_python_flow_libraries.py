"""Programs that were written with no thought of a compiler."""

import pytest
import torch
import transformers
from flow_helpers import agree, node_counts
from torch_helpers import DEVICE

import monograph


class Field(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = torch.nn.Linear(2, 8), torch.nn.Linear(8, 2)

    def forward(self, t, y):
        return 3 * self.down(self.up(y).tanh()) - y * t


@pytest.mark.parametrize("method", ["dopri5", "rk4"])
def test_odeint(method):
    odeint = pytest.importorskip("torchdiffeq").odeint
    torch.manual_seed(0)
    field = Field().to(DEVICE, torch.float64)
    times = torch.linspace(0, 2, 3, dtype=torch.float64, device=DEVICE)
    options = {"step_size": 0.05} if method == "rk4" else None

    def solve(start):
        return odeint(field, start, times, method=method, options=options)

    starts = [scale * torch.randn(4, 2, dtype=torch.float64) for scale in (1, 10)]
    agree(solve, *starts)


@pytest.mark.full
@pytest.mark.parametrize("method", ["dopri5", "rk4"])
def test_odeint_over_given_times(method):
    odeint = pytest.importorskip("torchdiffeq").odeint
    torch.manual_seed(0)
    field = Field().to(DEVICE, torch.float64)

    def solve(start, times):
        return odeint(field, start, times, method=method)

    start, times = torch.randn(4, 2).double(), torch.tensor([0.0, 0.3, 0.5]).double()
    agree(solve, (start, times), (start * 3, times * 2), (start, times.flip(0)))


class Denoiser(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.mix = torch.nn.Conv2d(2, 2, 3, padding=1)

    def forward(self, sample, timestep):
        return self.mix(sample).tanh() + (timestep / 1000).cos() * sample / 2


@pytest.mark.parametrize("steps", [4, 50])
@pytest.mark.parametrize("name", ["DDIMScheduler", "EulerDiscreteScheduler"])
def test_sampling_loop(name, steps):
    scheduler = getattr(pytest.importorskip("diffusers"), name)()
    torch.manual_seed(0)
    model = Denoiser().to(DEVICE)

    def sample(noise):
        scheduler.set_timesteps(steps, device=noise.device)
        latents = noise * scheduler.init_noise_sigma
        for t in scheduler.timesteps:
            prediction = model(scheduler.scale_model_input(latents, t), t)
            latents = scheduler.step(prediction, t, latents).prev_sample
        return latents

    program = agree(sample, *torch.randn(2, 1, 2, 4, 4))
    nodes = program.report()["nodes"]
    assert nodes["while"] + nodes["resident"] == (steps == 50)


def test_scheduler_that_is_not_reset_is_refused():
    scheduler = pytest.importorskip("diffusers").EulerDiscreteScheduler()
    scheduler.set_timesteps(4)

    def step(latents):
        return scheduler.step(latents, scheduler.timesteps[0], latents).prev_sample

    with pytest.raises(monograph.CompileError, match=r"scheduler\._step_index.*second call"):
        monograph.compile(step, (torch.ones(3),))
    assert scheduler.step_index is None


def test_decode_loop_with_a_static_cache():
    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        vocab_size=24,
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        initializer_range=0.3,
    )
    model = transformers.LlamaForCausalLM(config).eval().to(DEVICE)

    def decode(prompt, stop):
        cache = transformers.StaticCache(config=model.config, max_cache_len=48)
        logits = model(prompt, past_key_values=cache, use_cache=True).logits
        tokens = []
        for _ in range(40):
            token = logits[:, -1].argmax(-1, keepdim=True)
            tokens.append(token)
            if token.item() == stop:
                break
            logits = model(token, past_key_values=cache, use_cache=True).logits
        return torch.cat(tokens, dim=1)

    prompt, never = torch.tensor([[3, 1, 4, 1, 5]], device=DEVICE), torch.tensor(-1, device=DEVICE)
    stop = decode(prompt, never)[0, 6]
    agree(decode, (prompt, never), (prompt, stop), (prompt.flip(1), stop))


def overlaps(box, boxes):
    low, high = torch.maximum(box[:2], boxes[:, :2]), torch.minimum(box[2:], boxes[:, 2:])
    shared = (high - low).clamp(min=0).prod(1)
    areas = (boxes[:, 2:] - boxes[:, :2]).prod(1)
    return shared / ((box[2:] - box[:2]).prod() + areas - shared)


def suppress(boxes, scores, threshold=0.3):
    order = scores.argsort(descending=True)
    keep = []
    while order.numel() > 0:
        best = order[0]
        keep.append(best)
        if order.numel() == 1:
            break
        rest = order[1:]
        order = rest[overlaps(boxes[best], boxes[rest]) <= threshold]
    return torch.stack(keep)


def test_non_maximum_suppression():
    def detections(spread):
        corners = torch.rand(20, 2) * spread
        return torch.cat([corners, corners + 1 + torch.rand(20, 2)], 1), torch.rand(20)

    torch.manual_seed(0)
    assert node_counts(suppress, *detections(1))["while"] == 1
    agree(suppress, *map(detections, (3, 0.01, 100)))


def test_gradient_descent_with_transforms():
    def loss(point, target):
        return ((point - target) ** 2 * (1 + point.sin() / 4)).sum()

    def descend(points, target):
        while (slope := torch.vmap(torch.func.grad(loss), (0, None))(points, target)).norm() > 0.1:
            points = points - 0.2 * slope
        return points, torch.func.jacrev(torch.tanh)(points[0]), torch.func.hessian(loss)(*points)

    torch.manual_seed(0)
    agree(descend, *((torch.randn(2, 3), torch.randn(3)) for _ in range(2)))


def test_cache_whose_tensors_are_also_buffers():
    class Cache:
        def __init__(self):
            self.total = torch.zeros(3, device=DEVICE)

    class Step(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.cache = Cache()
            self.register_buffer("total", self.cache.total, persistent=False)

        def forward(self, x):
            return self.cache.total.add_(x) * 2

    x = torch.ones(3, device=DEVICE)
    program = monograph.compile(Step(), (x,))
    assert [program(x)[0].item() for _ in range(3)] == [2, 4, 6]


def test_distributions_check_their_arguments(monkeypatch):
    # Any earlier torch.compile has switched the checks off, in eager too.
    monkeypatch.setattr(torch.distributions.Distribution, "_validate_args", True)

    def function(x):
        normal = torch.distributions.Normal(0, x)
        return normal.log_prob(x), torch.distributions.Categorical(logits=x).entropy()

    program = agree(function, torch.tensor([1.0, 2, 3]))
    with pytest.raises(monograph.DeviceFault, match=rf"{__file__}.*Expected parameter scale"):
        program(-torch.ones(3, device=DEVICE))
        program.check()


def test_transformer_encoder_takes_any_mask():
    layer = torch.nn.TransformerEncoderLayer(4, 2, 4, batch_first=True)
    encoder = torch.nn.TransformerEncoder(layer, 1).to(DEVICE).eval()
    x = torch.linspace(-1, 1, 12).view(1, 3, 4)
    agree(
        encoder,
        (x, torch.nn.Transformer.generate_square_subsequent_mask(3)),
        (x, torch.zeros(3, 3)),
    )
