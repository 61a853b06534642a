"""frit's own gradients under torch.compile, against eager's autograd."""

import copy
import math
import weakref

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from tests.python.torch.test_backend import agree, fresh_dynamo, leaf, observe, saved_by  # noqa: F401
from tests.python.torch.test_fallback import compiled


def derived_by_frit(function, *calls, **options):
    report = agree(function, *calls, **options)
    assert not report.notes
    return report


def derived_by_aot(function, *args):
    ours, report = compiled(function)
    assert_close(observe(ours, args), observe(function, args))
    assert not report.failures and "AOTAutograd" in str(report)


KINKS = [
    lambda x: F.hardtanh(x) + F.relu6(x * 2) + F.hardsigmoid(x) + F.hardswish(x),
    lambda x: F.elu(x, 0.5) + F.celu(x, 2) + F.selu(x) + F.leaky_relu(x) + F.threshold(x, 1, 5),
    lambda x: F.softplus(x) + F.mish(x) + F.logsigmoid(x) + F.silu(x) + F.gelu(x) + x.sigmoid(),
    lambda x: x.abs() + x.clamp(-1, 1) + x.clamp_min(0) + x.maximum(x.flip(0)) + x.nan_to_num(),
    lambda x: x.frac() + x.lerp(x.flip(0), 0.5) + x.copysign(-x) + x**2 + x**0 + x % 3,
    lambda x: torch.stack([(x * 0).norm(), (x * 0).std(), x.norm(1), x.norm(math.inf)]),
    lambda x: x.abs().max(0).values + x.abs().min(0, True).values + x.abs().max() + x.prod() / 1e6,
    lambda x: F.normalize(x[:, None] * x.relu()),
    lambda x: F.huber_loss(x, x * 0) + F.smooth_l1_loss(x, x * 0) + F.l1_loss(x, x * 0),
]


@pytest.mark.parametrize("function", KINKS)
def test_gradients_at_kinks_ties_and_far_out(function):
    x = torch.tensor([0.0, 1, -1, 3, -3, 6, 0, 200, -200], requires_grad=True)
    derived_by_frit(function, (x,), rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize("function", [F.mish, F.silu, F.softplus, F.logsigmoid, F.elu, F.relu6])
def test_gradients_near_the_largest_float(function):
    derived_by_frit(lambda x: function(x), (torch.tensor([3e38, -3e38] * 8, requires_grad=True),))


SUMS = [
    lambda a, b, c: (a + b).sin() * c,
    lambda a, b, c: (a + b + c).sin(),
    lambda a, b, c: (a + b).sin() + (a * c).cos(),
    lambda a, b, c: (a + a + b).sin() * c,
    lambda a, b, c: (a * 2 + b * 2).sin() * c,
    lambda a, b, c: torch.add(a, b, alpha=2).sin() * c,
    lambda a, b, c: (a + b + c.square().sum()).sin() * b.detach(),
    lambda a, b, c: ((s := a + b), (s + c).sin()),
]


@pytest.mark.parametrize("function", SUMS)
@pytest.mark.parametrize("like_b", [{}, {"dtype": torch.float64}, {"size": (1, 5)}])
def test_gradients_share_memory_just_where_eagers_do(function, like_b):
    args = leaf(3, 5), torch.randn(**{"size": (3, 5), **like_b}, requires_grad=True), leaf(3, 5)

    def scaled_in_place(f):
        def loss():
            return sum(y.cos().sum() for y in torch.utils._pytree.tree_leaves(f(*args)))

        taken = [dx.mul_(3) for dx in torch.autograd.grad(loss(), args)]
        for x in args:
            x.grad = None
        for _ in range(2):
            loss().backward()
        return taken, [x.grad.mul_(3) for x in args]

    ours, report = compiled(function)
    assert_close(scaled_in_place(ours), scaled_in_place(function), rtol=1e-4, atol=1e-4)
    assert not report.notes and not report.failures


@pytest.mark.parametrize("flat", [torch.sign, torch.floor, torch.round, torch.ceil])
def test_a_loss_may_use_only_a_result_whose_gradient_is_zero(flat):
    x = torch.zeros(5, requires_grad=True)
    ours, _ = compiled(lambda x: (x.sqrt(), flat(x)))
    assert torch.autograd.grad(ours(x)[1].sum(), x)[0].tolist() == [0] * 5


def test_a_group_norms_statistics_have_gradients():
    def f(x):
        return torch.native_group_norm(x, None, None, 2, 6, 3, 2, 0.5)

    derived_by_frit(f, (leaf(2, 6, 3),))


def test_gradients_that_are_no_derivatives():
    def f(w, ids, zeros):
        rows = F.embedding(ids, w, padding_idx=1) + F.embedding(ids, w, scale_grad_by_freq=True)
        return rows + torch.xlogy(zeros, w.abs()).sum()

    args = leaf(4, 3), torch.tensor([1, 2, 2, 0]), torch.zeros(3, requires_grad=True)
    derived_by_frit(f, args, left={"its gradient is not its derivative"})
    table = torch.nn.Embedding(4, 3, sparse=True)
    compiled(table)[0](args[1]).sum().backward()
    assert table.weight.grad.is_sparse


def test_a_gradient_stops_where_eager_stops_it():
    def f(x, w):
        with torch.no_grad():
            scale = (x * w).abs().amax()
            kept = torch.empty_like(x).copy_(x)
        y = (x * w / scale + kept).sin()
        return y * y.detach() + w.data, y.detach().cos(), torch.ones_like(y), y > 0

    derived_by_frit(f, (leaf(4, 3), leaf(3)))
    flags = [y.requires_grad for y in compiled(f)[0](leaf(4, 3), leaf(3))]
    assert flags == [True, False, False, False]


def test_gradients_may_be_enabled_inside():
    def f(x):
        y = x.sin()
        with torch.enable_grad():
            return y * x

    x = leaf(5)
    with torch.no_grad():
        y = compiled(f)[0](x)
        assert not torch.is_grad_enabled()
    assert_close(torch.autograd.grad(y.sum(), x)[0], x.sin())


def test_what_no_loss_reaches_has_no_gradient():
    x, w = leaf(3), leaf(3)
    first, _ = compiled(lambda x, w: (x.exp(), (x * w).log()))[0](x, w)
    first.sum().backward()
    assert w.grad is None
    assert_close(x.grad, x.exp())


def test_a_gradient_refuses_to_be_differentiated():
    x, w = leaf(3, 4), leaf(4)
    (dx,) = torch.autograd.grad(compiled(lambda x, w: (x @ w).sum())[0](x, w), x, create_graph=True)
    assert_close(dx, w.expand(3, 4))
    with pytest.raises(RuntimeError, match="double backward"):
        torch.autograd.grad(dx.square().sum() + w.sum(), w)


def test_a_changed_input_counts_the_change():
    x, w = torch.ones(3), leaf(3)
    y = x * w
    compiled(lambda x: x.add_(1))[0](x)
    with pytest.raises(RuntimeError, match="inplace"):
        y.sum().backward()


def test_a_write_that_aten_makes_has_a_gradient():
    def f(x):
        y = torch.zeros(2, 5, dtype=torch.complex64)
        y[0] = x
        return (y * y).real.exp()

    x = leaf(5)
    assert_close(observe(compiled(f)[0], (x,)), observe(f, (x,)))


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, scale):
        ctx.scale = scale
        return x.view_as(x), x > 0

    @staticmethod
    def backward(ctx, dy, _):
        return -dy * ctx.scale, None


@torch.library.custom_op("frit_tests::cube", mutates_args=())
def cube(x: torch.Tensor) -> torch.Tensor:
    return x**3


cube.register_fake(torch.empty_like)
cube.register_autograd(
    lambda ctx, dy: dy * 7 * ctx.saved_tensors[0],
    setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
)


def test_calls_with_gradients_of_their_own():
    def f(x, w):
        y, positive = Reversed.apply((x @ w).tanh(), len(x))
        return cube(y * positive).softmax(-1) @ w

    calls = [(leaf(n, 4), leaf(4, 4)) for n in (3, 6)]
    derived_by_frit(f, *calls, left={"frit has no lowering for it"})


class Rounded(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.round()

    @staticmethod
    def backward(ctx, dy):
        return dy


@torch.compiler.allow_in_graph
def hidden(x):
    return Rounded.apply(x)


def behind_autograd(x):
    y = x * 2
    with torch.no_grad():
        y.clamp_(-1, 1)
    return y.sin()


def through_detach(x):
    y = x * 2
    y.detach().add_(1)
    return y.sin()


def into_a_detached_copy(x):
    y = torch.ones(3, 7).clone().detach()
    y[0] = x
    return y.sin()


def moving_average(x):
    mean = torch.zeros(7)
    mean.data.mul_(0.9).add_(x, alpha=0.1)
    return (x - mean).sin()


@pytest.mark.parametrize(
    "function",
    [
        behind_autograd,
        through_detach,
        into_a_detached_copy,
        moving_average,
        lambda x: hidden(x * 3).sin() + x,
        lambda x: (x * 2).fill_(1),
    ],
)
def test_what_only_autograd_knows_goes_to_aot_autograd(function):
    derived_by_aot(function, leaf(7))


def test_an_op_that_checks_its_result():
    agree(
        lambda x: torch.linalg.inv(x.exp() + 9 * torch.eye(3)),
        (leaf(3, 3),),
        left={"frit has no lowering for it"},
    )


def test_running_statistics_are_constants():
    def f(x, mean, variance):
        return F.batch_norm(x, mean, variance, training=True).sin() + mean * variance

    derived_by_frit(
        f, (leaf(6, 3), torch.zeros(3), torch.ones(3)), left={"frit has no lowering for it"}
    )
    compiled(f)[0](leaf(6, 3), mean := torch.zeros(3), torch.ones(3))
    assert not mean.requires_grad


@pytest.mark.parametrize(
    "function",
    [lambda x, w: x / w, lambda x, w: (x * w).softmax(-1).clone(), lambda x, w: x.clone() * w],
)
def test_what_eager_does_not_save_may_change_before_the_backward_pass(function):
    def gradient(f):
        torch.manual_seed(0)
        x, w = torch.randn(4, 3), leaf(3)
        y = f(x, w).mul_(3)
        if "clone" in function.__code__.co_names[:1]:
            x.zero_()
        return torch.autograd.grad(y.sin().sum(), w)

    assert_close(gradient(compiled(function)[0]), gradient(function))


def test_changed_logits_are_noticed():
    def f(x, w, label):
        logits = F.linear(x, w)
        return F.cross_entropy(logits.flatten(0, 1), label), logits

    loss, logits = compiled(f)[0](leaf(2, 3, 4), leaf(5, 4), torch.arange(6) % 5)
    with torch.no_grad():
        logits /= 0.7
    with pytest.raises(RuntimeError, match="inplace"):
        loss.backward()


def test_a_target_from_inference_mode():
    with torch.inference_mode():
        target = torch.randn(5)
    x = leaf(5)
    compiled(lambda x, target: (x - target).square().sum())[0](x, target).backward()
    assert_close(x.grad, 2 * (x.detach() - target))


def test_a_pass_under_hooks_is_freed_with_its_result():
    function, x = compiled(lambda x: x.sin())[0], leaf(3)
    function(x * 1)
    with torch.autograd.graph.saved_tensors_hooks(lambda x: x, lambda x: x):
        y = function(given := x * 1)
    alive = weakref.ref(given)
    del y, given
    assert alive() is None


def test_hooks_run():
    def f(x):
        y = layer(x).sin()
        y.register_hook(lambda dy: dy * 2)
        return y.cos()

    layer = torch.nn.Linear(3, 3)
    layer.register_forward_hook(lambda module, args, y: y + 1)
    layer.weight.register_hook(lambda dw: dw.clamp(-0.1, 0.1))
    x = leaf(2, 3)
    found = [
        torch.autograd.grad(g(x).sum(), (x, layer.weight))
        for g in (torch.compile(f, backend="frit"), f)
    ]
    assert_close(*found)


def test_the_calls_of_a_nested_region_share_its_code():
    @torch.compiler.nested_compile_region
    def block(x, w):
        return x + F.gelu(x @ w)

    def f(x, *weights):
        for w in weights:
            x = block(x, w)
        return x.mean(0)

    calls = [(leaf(n, 4), *(leaf(4, 4) for _ in range(5))) for n in (3, 9)]
    assert derived_by_frit(f, *calls).fused["gelu"] <= 2


def test_a_head_after_a_checkpoint_is_streamed():
    def f(x, w, table, label):
        hidden = checkpoint(lambda x: (x @ w).tanh(), x, use_reentrant=False)
        return F.cross_entropy(hidden @ table.T, label)

    args = leaf(3000, 6), leaf(6, 6), leaf(1100, 6), torch.randint(1100, (3000,))
    report = derived_by_frit(f, args)
    assert max(program.stats()[4] for program in report._programs) < 3000 * 1100 * 4 / 2


def test_a_checkpoint_that_changes_a_buffer():
    norms = [torch.nn.BatchNorm1d(3)]
    norms.append(copy.deepcopy(norms[0]))

    def f(norm, x):
        return checkpoint(norm, x, use_reentrant=False) + norm.running_mean

    x = leaf(5, 3)
    assert_close(torch.compile(f, backend="frit")(norms[0], x), f(norms[1], x))


def test_a_failed_trace_leaves_no_mode_on():
    def f(x, w):
        with torch.autocast(x.device.type, torch.bfloat16):
            return behind_autograd(x @ w)

    ours, _ = compiled(f)
    ours(leaf(2, 3), leaf(3, 3))
    assert torch.is_grad_enabled() and not torch.is_autocast_enabled("cpu")
    assert torch.autocast_increment_nesting() == 1 + torch.autocast_decrement_nesting() == 1


@pytest.mark.only_on("cpu")
@pytest.mark.parametrize("shared", [6, 2])
@pytest.mark.parametrize("masking", ["none", "causal", "given"])
def test_fused_attention_is_frits(shared, masking):
    def f(q, k, v, mask):
        q, k, v = (x.transpose(1, 2) for x in (q, k, v))
        mask = mask if masking == "given" else None
        return F.scaled_dot_product_attention(
            q, k, v, mask, 0.0, masking == "causal", enable_gqa=True
        )

    def arguments(queries, keys):
        mask = torch.rand(3, 1, queries, keys) < 0.5
        mask[1, 0, 2] = False
        return leaf(3, queries, 6, 8), leaf(3, keys, shared, 8), leaf(3, keys, shared, 8), mask

    derived_by_frit(f, arguments(5, 7), arguments(300, 310), left=set(), rtol=1e-4, atol=1e-4)
    saved = saved_by(compiled(f)[0], *arguments(300, 310))
    assert max(x.numel() for x in saved if x.is_floating_point()) < 3 * 6 * 300 * 310 / 4
