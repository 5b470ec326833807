"""Every supported operation, against PyTorch."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import torch.nn.utils.prune
from torch import nn
from torch_checks import Model, assert_captured, counts, stepped

pytestmark = pytest.mark.usefixtures("short_checks")


def assigned(x):
    y = x.clone()
    alias = y[:, 1:4]
    alias.mul_(2).add_(x[:, :3])
    y[0, 0] = 3
    y[y > 1] = -1
    y.view(2, 3).t()[1] -= 0.5
    torch.add(y, 1, out=y)
    return y


def masked_update(x):
    y = x.clone()
    fired = y > 0
    y[fired] -= 0.25
    y[~fired] = y[~fired] * 2 + x[~fired]
    return y


GROUPS = {
    "activations": lambda x: [
        *(F.relu(x), F.relu6(x * 9), F.leaky_relu(x, 0.2), F.elu(x), F.selu(x), F.celu(x, 2.0), F.gelu(x)),
        *(F.gelu(x, approximate="tanh"), F.silu(x), F.mish(x), F.softplus(x * 30), F.softplus(x, 2, 1)),
        *(
            F.hardtanh(x),
            F.hardsigmoid(x * 4),
            F.hardswish(x),
            F.softsign(x),
            F.tanhshrink(x),
            F.logsigmoid(x),
        ),
        *(
            F.hardshrink(x),
            F.softshrink(x),
            F.threshold(x, 0.1, 5),
            F.glu(x),
            F.rrelu(x),
            x.sigmoid(),
            x.tanh(),
        ),
        *(F.prelu(x, torch.arange(6.0) / 9), F.softmax(x, 1), F.log_softmax(x, -1), F.dropout(x, 0.5, False)),
    ],
    "arithmetic": lambda x: [
        *(2 - x, x / 3, 1 / (x * x + 1), -x, x.abs().sqrt(), (x * x + 1).rsqrt(), x**3, x.abs() ** 0.7, 2**x),
        *(
            x.exp(),
            x.expm1(),
            x.abs().log1p(),
            (x.abs() + 1).log2(),
            (x.abs() + 1).log10(),
            x.erf(),
            (x * 40).sin(),
            x.cos(),
            x.asinh(),
            x.square(),
        ),
        *(torch.add(x, x.flip(1), alpha=2), torch.lerp(x, x * x, 0.3), torch.addcmul(x, x, x, value=2)),
        *(
            x.clamp(-0.2, 0.3),
            x.clamp(max=0),
            torch.max(x, x.roll(1)),
            torch.minimum(x, -x),
            x.sign(),
            x**-2 > 1,
        ),
        *(x.floor(), x.ceil(), x.round(), x.trunc(), (x * 3).long(), x % 0.7, x // 0.7, x.double().float()),
        *(
            torch.nan_to_num(x.sqrt()),
            torch.hypot(x, x + 1),
            torch.fake_quantize_per_tensor_affine(x, 0.1, 0, -8, 7),
        ),
    ],
    "logic": lambda x: [
        *(
            x > 0,
            x <= 0.1,
            (x > 0) & (x < 1),
            (x > 1) | ~(x > 0),
            (x > 0) ^ (x > 1),
            x.relu() != 0,
            x.relu().bool(),
        ),
        *(torch.where(x > 0, x, 0.5), x.masked_fill(x < 0, 2), torch.heaviside(x, torch.tensor(0.5))),
        *((x > 1).any(1), (x > -1).all(), (x > 0) + (x > 1), (x > 0).sum()),
    ],
    "reductions": lambda x: [
        *(
            x.sum(),
            x.mean(1),
            x.view(2, 3).sum(0),
            x.view(2, 3).amax(1),
            x.min(),
            x.max(1).values,
            x.argmax(1),
        ),
        *(
            x.view(3, 2).min(0).indices,
            x.var(),
            x.std(1, unbiased=False),
            x.norm(),
            x.norm(1),
            F.normalize(x),
        ),
        *(
            x.cumsum(1),
            x.logsumexp(1),
            F.layer_norm(x, (6,)),
            F.group_norm(x.view(1, 2, 3), 2),
            F.rms_norm(x, (6,)),
        ),
    ],
    "layout": lambda x: [
        *(
            x[:, ::2],
            x[:, [4, 0, 4]],
            x[:, torch.arange(6) > 3],
            x.view(2, 3).T,
            x.repeat(2, 1),
            x.expand(2, 6),
        ),
        *(
            F.pad(x, (1, 2), value=3.0),
            F.pad(x, (2, 0), "replicate"),
            F.pad(x, (2, 1), "reflect"),
            x.view(2, 3).tril(),
        ),
        *(
            x.unfold(1, 3, 2),
            x.gather(1, torch.tensor([[5, 1]])),
            *x.split([1, 5], 1),
            torch.stack([x, x], -1),
        ),
        *(
            x.diff(),
            x.repeat_interleave(2),
            F.interpolate(x[None], scale_factor=2),
            assigned(x),
            masked_update(x),
        ),
    ],
    "products": lambda x: [
        *(
            x @ x.T,
            torch.outer(x[0], x[0]),
            torch.ones(4, 6).tril() @ x[0],
            torch.eye(6)[:3] @ x.T,
            x[0] @ x[0],
        ),
        torch.einsum("bgi,gio->bgo", x.view(1, 2, 3), torch.arange(12.0).view(2, 3, 2)),
        torch.addmm(x, x, torch.ones(6, 6).triu(), alpha=2, beta=3),
        torch.sparse.mm(torch.eye(6).to_sparse(), x.T),
        F.scaled_dot_product_attention(*[x.view(1, 3, 2)] * 3, is_causal=True),
    ],
}


@pytest.mark.parametrize("group", GROUPS)
def test_operations(group):
    def everything(self, x):
        return torch.cat([result.float().flatten() for result in GROUPS[group](self.fc(x))])

    module = Model(everything, fc=nn.Linear(6, 6))
    assert_captured(module, stepped(module), step="forward")


def trained_norm(norm):
    for tensor in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
        tensor.data.uniform_(0.5, 2)
    return norm


IMAGE_LAYERS = {
    "conv": lambda: [
        nn.Conv2d(2, 4, 3, padding=1),
        trained_norm(nn.BatchNorm2d(4)),
        nn.ReLU(),
        nn.MaxPool2d(2),
    ],
    "strided": lambda: [nn.Conv2d(2, 4, (2, 3), (2, 1), (0, 2), (1, 2), 2), nn.AvgPool2d(2, ceil_mode=True)],
    "pools": lambda: [
        nn.Conv2d(2, 2, 2, padding="same"),
        nn.MaxPool2d(3, 2, 1),
        nn.AdaptiveAvgPool2d((2, 3)),
    ],
    "padded mean": lambda: [nn.Conv2d(2, 2, 1), nn.AvgPool2d(3, 2, 1, True, False), nn.AdaptiveMaxPool2d(2)],
    "across channels": lambda: [nn.Flatten(2), nn.Conv1d(2, 3, 5, 2), nn.MaxPool1d(3), nn.InstanceNorm1d(3)],
}


@pytest.mark.parametrize("name", IMAGE_LAYERS)
def test_images(name):
    module = nn.Sequential(*IMAGE_LAYERS[name](), nn.Flatten())
    images = counts(40, 2, 2 * 7 * 7).reshape(-1, 2, 7, 7)
    assert_captured(module, stepped(module, images, (1, 2, 7, 7)), images, images[:20])


def test_flat_data_is_taken_as_a_square_image():
    module = nn.Sequential(nn.Conv2d(1, 2, 3), nn.Flatten(), nn.Linear(8, 2))
    rows = counts(40, 2, 16)
    assert_captured(module, stepped(module, rows, (1, 1, 4, 4)), rows, rows[:20])


def test_weights_computed_at_each_call_stay_one_linear_layer():
    pruned = torch.nn.utils.prune.l1_unstructured(nn.Linear(6, 5), "weight", 0.5)
    module = nn.Sequential(pruned, nn.Tanh(), nn.utils.parametrizations.weight_norm(nn.Linear(5, 2)))
    with torch.no_grad():
        expected = module(torch.tensor(counts(150, 1))).numpy()
    first, second = (node for node in assert_captured(module, expected).nodes if node.op == "linear")
    assert (first.layer, second.layer, np.count_nonzero(first["weight"])) == ("0", "2", 15)


def test_float64():
    module = nn.Sequential(nn.Linear(6, 4), nn.GELU(), nn.Linear(4, 2)).double()
    assert_captured(module, stepped(module, counts(150, 1).astype(np.float64)))


def test_an_unsupported_operation_that_the_output_does_not_need_is_harmless():
    def logged(self, x):
        self.last_median = x.median()
        return self.fc(x)

    module = Model(logged, fc=nn.Linear(6, 2))
    assert_captured(module, stepped(module))
