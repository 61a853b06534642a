"""PyTorch's modules and tensors, read from outside a jitted function, against eager."""

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import frit


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList([nn.Linear(3, 3), nn.Linear(3, 3)])
        self.register_buffer("shift", torch.ones(3))

    def forward(self, x):
        for layer in self.layers:
            x = x @ layer.weight.T + layer.bias
        return x * 2 if self.training else x + self.shift


def expect_like_eager(function, jitted, parameters):
    x = torch.randn(4, 3, dtype=torch.float64)
    found, wanted = jitted(x), function(x)
    assert_close(found, wanted)
    assert found.requires_grad == wanted.requires_grad
    if wanted.requires_grad:
        sources = [p for p in parameters if p.requires_grad]
        assert_close(*(torch.autograd.grad(y.square().sum(), sources) for y in (found, wanted)))


def test_a_module_through_training():
    model = Block().double()
    jitted = frit.jit(model)

    def step():
        jitted(torch.ones(1, 3).double()).sum().backward()
        for parameter in model.parameters():
            parameter.data -= 0.1 * parameter.grad

    def check():
        expect_like_eager(model, jitted, model.parameters())

    with torch.no_grad():
        check()
    for change in (
        step,
        step,
        lambda: model.load_state_dict(Block().double().state_dict(), assign=True),
    ):
        change()
        check()
    assert jitted.stats.traces == 2
    for change in model.eval, lambda: setattr(model, "shift", torch.zeros(3).double()), model.train:
        change()
        check()
    assert jitted.stats.traces == 3
    model.layers[0].requires_grad_(False)
    check()
    model.layers.append(nn.Linear(3, 3).double())
    check()


@pytest.mark.parametrize(
    "formula",
    [
        *("w.t()", "w.transpose(0, 1)", "w[:, :2]", "w.view(3, -1)", "w.detach() + 0", "w.data"),
        *("2 * w", "w.exp()", "torch.softmax(w, 0)", "w / w.norm().item()", "torch.cat([w, w], 1)"),
    ],
)
def test_a_weight_that_pytorch_computes_with(formula):
    w = torch.randn(3, 3, dtype=torch.float64, requires_grad=True)
    function = eval(f"lambda x: (x @ ({formula})).sum() + (x @ w).sum()", {"w": w, "torch": torch})
    jitted = frit.jit(function)
    for mode in torch.inference_mode, torch.no_grad, torch.enable_grad, torch.no_grad:
        for _ in range(2):
            with mode():
                expect_like_eager(function, jitted, [w])
            w.data.mul_(1.5)
    assert jitted.stats.graph_compiles == 2


@pytest.mark.parametrize(
    "formula",
    [
        "sum(frit.abs(p).sum() for p in model.parameters())",
        "sum(frit.sum(p) for name, p in model.named_parameters() if 'bias' in name)",
        *("len(w) + x[0, 0]", "frit.sum(torch.ones_like(w))", "frit.sum(w.new_ones(2))"),
        "frit.sum(torch.arange(3, device=w.device).to(w.device))",
        "frit.sum(model.get_parameter('layers.0.weight'))",
        *("frit.sum(w.to(torch.float32))", "frit.sum(w.unsqueeze(dim=0))", "frit.sum(torch.t(w))"),
        *("frit.sum(w.chunk(3)[1])", "sum(frit.sum(row) for row in w)"),
    ],
)
def test_what_leaves_a_parameter_live(formula):
    model = Block()
    names = {"model": model, "w": model.layers[0].weight, "torch": torch}
    ours, theirs = (eval(f"lambda x: x * ({formula})", names | {"frit": m}) for m in (frit, torch))
    jitted, x = frit.jit(ours), torch.ones(4, 3)
    for _ in range(3):
        assert_close(jitted(x), theirs(x))
        for parameter in model.parameters():
            parameter.data += 1
    assert jitted.stats.traces == 1, jitted.report


def test_the_report_says_why_a_function_is_traced_at_every_call():
    w = torch.ones(3, requires_grad=True)
    f = frit.jit(lambda x: x * w.exp())
    f(torch.ones(3))
    assert "one call, since code other than frit's computes with w at " in f.report


def test_random_numbers_and_modes():
    f = frit.jit(lambda x: x + torch.rand(3) + (10 if torch.is_grad_enabled() else 0))
    assert not torch.equal(f(torch.zeros(3)), f(torch.zeros(3)))
    g = frit.jit(lambda x: x + (1 if torch.is_grad_enabled() else 0))
    with torch.no_grad():
        assert g(torch.zeros(())) == 0
    assert g(torch.zeros(())) == 1
