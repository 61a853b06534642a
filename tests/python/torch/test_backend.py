"""torch.compile(backend="frit") against eager, on what compilers tend to get wrong."""

import collections
import copy
import math
import re

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import frit
from frit._support.report import Report
from frit._torch.backend import Compiler

INF, NAN = math.inf, math.nan
LEFT_TO_ATEN = {"a matmul", "a convolution", "fused attention", "pooling", "random numbers"}
LEFT_TO_ATEN |= {"a number on the host"}


@pytest.fixture(autouse=True)
def fresh_dynamo():
    torch._dynamo.reset()
    torch.manual_seed(0)
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        yield


def leaf(*shape):
    return torch.randn(shape, requires_grad=True)


def observe(function, args):
    """All that a caller can see: values, strides, changed inputs, shared memory and gradients."""
    args = copy.deepcopy(args)
    leaves = [x for x in args if getattr(x, "requires_grad", False)]
    torch.manual_seed(1)
    result = function(*args)
    outputs = list(result) if isinstance(result, tuple) else [result]
    tensors = [x for x in (*args, *outputs) if isinstance(x, torch.Tensor)]
    roots = [y for y in outputs if y.requires_grad]
    cotangents = [torch.randn(y.shape, dtype=y.dtype) for y in roots]
    return {
        "values": tensors,
        "strides": [
            [s for s, n in zip(y.stride(), y.shape, strict=True) if n > 1] for y in outputs
        ],
        "shared": [
            [a.numel() > 0 and a.untyped_storage() is b.untyped_storage() for b in tensors]
            for a in tensors
        ],
        "gradients": roots and torch.autograd.grad(roots, leaves, cotangents, allow_unused=True),
    }


def agree(function, *calls, left=LEFT_TO_ATEN, **tolerance):
    """Checks each call, and that frit's kernels did everything but `left`."""
    report = Report()
    compiled = torch.compile(function, backend=Compiler(None, report), dynamic=True, fullgraph=True)
    for args in calls:
        assert_close(observe(compiled, args), observe(function, args), equal_nan=True, **tolerance)
    assert report.fused and {why for _, why in report.fallbacks} <= left, str(report)
    assert not report.failures
    return report


def saved_by(function, *args):
    saved = []

    def note(tensor):
        saved.append(tensor)
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        function(*args)
    return saved


def test_the_entry_point_and_its_options(tmp_path):
    x = torch.randn(3, 4)
    compiled = torch.compile(lambda x: x.softmax(0), backend="frit", options={"dump": tmp_path})
    assert_close(compiled(x), x.softmax(0))
    assert len(list(tmp_path.glob("program*/plan.txt"))) == 1
    assert_close(torch.compile(lambda x: -x, backend="frit", mode="max-autotune")(x), -x)
    with pytest.raises(Exception, match=r"the options are .* but got \['fast'\]"):
        torch.compile(lambda x: x + 1, backend="frit", options={"fast": True})(x)


def test_explain_names_what_is_fused_and_what_is_not():
    report = frit.explain(
        lambda x, w: (x @ w).tanh().logcumsumexp(0).to(torch.int16), leaf(3, 4), leaf(4, 5)
    )
    assert report.fused == {"mm": 1, "tanh": 1} and report.kernels == 1
    for line in ("logcumsumexp: frit has no lowering", "_to_copy: frit has no torch.int16"):
        assert line in str(report)
    report = frit.explain(lambda x: x.tanh(), leaf(3))
    assert (report.fused, report.graphs, report.kernels) == ({"tanh": 1}, 2, 2)


def test_the_order_of_ties_is_eagers():
    x = torch.randint(3, (4, 300)).float()
    for function, is_fused in (
        (lambda x: (x + 1).sort(descending=True), False),
        (lambda x: (x + 1).argsort(), False),
        (lambda x: (x + 1).sort(stable=False).indices, False),
        (lambda x: (x + 1).sort().values, True),
        (lambda x: (x + 1).sort(stable=True, descending=True), True),
    ):
        assert_close(torch.compile(function, backend="frit")(x), function(x), rtol=0, atol=0)
        assert any("sort" in op for op in frit.explain(function, x).fused) == is_fused

    def weighted(x):
        return (x.sort(descending=True).values * torch.arange(300)).sum()

    x.requires_grad_()
    compiled = torch.compile(weighted, backend="frit")
    assert_close(torch.autograd.grad(compiled(x), x), torch.autograd.grad(weighted(x), x))


def test_explain_takes_a_compiled_model_and_any_number_of_calls():
    model, x = torch.compile(torch.nn.Tanh(), backend="frit"), torch.randn(3)
    with torch._dynamo.config.patch(recompile_limit=2):
        model(x)
        assert [frit.explain(model, x).fused for _ in range(3)] == [{"tanh": 1}] * 3


def test_new_sizes_add_no_graphs_and_layers_share_programs():
    # ATen runs convolutions with such small groups, which leaves a program for each activation.
    layers = torch.nn.Sequential(
        *(m for _ in range(4) for m in (torch.nn.Conv1d(6, 6, 3, 1, 1, groups=2), torch.nn.GELU()))
    )
    with torch.no_grad():
        report = agree(lambda x: layers(x), *[(torch.randn(rows, 6, 5),) for rows in (3, 9, 2)])
    assert (report.graphs, len(report._programs), len(set(map(id, report._programs)))) == (1, 4, 1)


def test_views_across_expanded_axes_and_empty_pieces():
    def f(x, y):
        repeated = x[:, None].expand(-1, 6, -1).reshape(-1, 3) * 2
        return repeated, torch.cat([x, y.expand(x.shape[0], -1), x[:, 1:].neg()], 1), y.sum(0)

    agree(f, (leaf(2, 5), leaf(1, 4)), (leaf(7, 4), leaf(1, 0)))


def test_integer_division_rounds_as_asked():
    def f(a, b):
        rows, columns = (torch.arange(n, device=a.device) for n in (a.shape[0], 7))
        offset = 3 * rows[:, None] - columns
        return a % b, a // b, a.fmod(b), offset.div(3, rounding_mode="trunc"), a[offset % len(a)]

    agree(f, (torch.arange(-6, 7), torch.tensor([[4], [-5]])))


def test_masks_of_any_count():
    def f(x, rows):
        y = x.sin()
        y[rows] = x[rows] ** 2
        return y, x[x > 0].exp().sum()

    masks = torch.tensor([True, False, True]), torch.zeros(5, dtype=torch.bool)
    assert agree(f, *[(leaf(len(mask), 4), mask) for mask in masks]).graphs == 2


@pytest.mark.parametrize("dtype", [torch.float32, torch.int64])
def test_a_mask_takes_as_many_values_as_it_has_places(dtype):
    def f(x, mask, values):
        return x.index_put((mask,), values)

    x, mask = torch.zeros(4, 3, dtype=dtype), torch.tensor([True, False, False, True])
    agree(f, (x, mask, torch.arange(6).view(2, 3).to(dtype)))
    with pytest.raises(RuntimeError):
        torch.compile(f, backend="frit")(x, mask, x)


def test_softmax_of_hidden_rows_and_huge_logits():
    def f(q, k, visible):
        scores = (q.detach() * 3e11).masked_fill(~visible[:, :4], -INF)
        return scores.softmax(-1), F.scaled_dot_product_attention(q, k, k, visible)

    visible = torch.rand(6, 6) < 0.6
    visible[2] = False
    agree(f, (leaf(2, 6, 4), leaf(2, 6, 4), visible))


@pytest.mark.parametrize("options", [{}, {"reduction": "none"}, {"label_smoothing": 0.1}])
def test_cross_entropy(options):
    def f(x, label, weight):
        return F.cross_entropy(x, label, weight, ignore_index=50, **options)

    some, none = torch.tensor([50, 2, 0, 50]), torch.full((5,), 50)
    agree(f, (leaf(4, 3), some, torch.rand(3)), (leaf(5, 7), none, torch.rand(7)))


@pytest.mark.only_on("cpu")
def test_cross_entropy_saves_no_probabilities_and_checks_labels():
    compiled = torch.compile(lambda x, y: F.cross_entropy(x, y), backend="frit", dynamic=True)
    x = leaf(9, 100)
    saved = saved_by(compiled, x, torch.arange(9))
    assert [t.data_ptr() for t in saved if t.numel() > 9] == [x.data_ptr()]
    with pytest.raises(RuntimeError, match="100"):
        compiled(x, torch.arange(92, 101))


def test_an_unused_result_costs_no_zeros():
    def f(x, w):
        logits = x @ w
        return logits.logsumexp(1).sum(), logits, (x.t() * 2).cos()

    report = Report()
    compiled = torch.compile(f, backend=Compiler(None, report), dynamic=True, fullgraph=True)

    def gradients(function, used, *args):
        results = function(*args)
        loss = torch.stack([results[at].sin().sum() for at in used]).sum()
        return torch.autograd.grad(loss, args, materialize_grads=True)

    for used, rows in [((0,), 3), ((2,), 3), ((0, 1, 2), 7), ((1, 2), 2), ((0,), 9)]:
        args = leaf(rows, 4), leaf(4, 5)
        assert_close(gradients(compiled, used, *args), gradients(f, used, *args))
    assert report.graphs == 2
    loss = compiled(*args)[0]
    with torch.profiler.profile() as profile:
        loss.backward()
    assert "aten::zeros" not in {event.name for event in profile.events()}


@pytest.mark.parametrize("compiler", [lambda f: torch.compile(f, backend="frit"), frit.jit])
def test_a_cotangent_may_be_lazily_zero_or_negated(compiler):
    x, compiled = leaf(5), compiler(lambda x: x.sin())
    assert_close(torch.autograd.grad(compiled(x).sgn().sum(), x)[0], torch.zeros(5))
    negated = torch._neg_view(torch.ones(5))
    assert_close(torch.autograd.grad(compiled(x), x, negated)[0], -x.cos())


@pytest.mark.only_on("cpu")
@pytest.mark.parametrize("rows", [2, 40])
def test_a_bias_is_added_before_a_half_product_is_rounded(rows):
    x, w = torch.tensor([[512.0, 1]] * rows).bfloat16(), torch.ones(3, 2).bfloat16()
    linear = torch.compile(lambda *args: F.linear(*args), backend="frit", dynamic=True)
    assert (linear(x, w, torch.full((3,), -512.0).bfloat16()) == 1).all()


def test_a_very_wide_product():
    agree(lambda x, w: (x @ w.t()).tanh(), (leaf(3, 4), torch.randn(9001, 4)), rtol=1e-4, atol=1e-3)


def test_a_batch_of_products_by_one_matrix():
    def f(x, w):
        return torch.bmm(x[:1], w[None]), torch.bmm(x[:, 1:], w.expand(len(x), -1, -1))

    assert agree(f, (leaf(3, 6, 4), leaf(4, 5)), (leaf(7, 3, 2), leaf(2, 9))).graphs == 2
    args = leaf(3, 6, 4), leaf(4, 5)
    for ours, theirs in zip(torch.compile(f, backend="frit")(*args), f(*args), strict=True):
        assert_close(ours.relu_(), theirs.relu_())


def test_ties_and_nan_in_reductions():
    def f(x, y):
        return x.argmax(1), x.min(0).indices, y.amax(1)

    x = torch.randint(2, (3, 41)).float()
    y = x.clone().requires_grad_()
    x[1, 5] = x[1, 30] = NAN
    agree(f, (x, y))


def test_long_sums_and_large_means():
    def f(x, y):
        return (y[:, None] * y).sum(), x.var(1), F.layer_norm(x, x.shape[1:])

    x, y = torch.randn(3, 50) + 3000, torch.full((3001,), 0.3)
    found = torch.compile(f, backend="frit", dynamic=True)(x, y)
    assert_close([v.double() for v in found], list(f(x.double(), y.double())), rtol=1e-4, atol=2e-3)


def test_no_rewrite_changes_a_special_value():
    def f(x, keep):
        rounded = x.bfloat16().float() - x, x.half().float()
        return x * 0, x - x, x / x, x * keep, torch.where(keep, x, 0.0), *rounded

    x = torch.tensor([1.00390625, 0, INF, -INF, NAN, 7e4])
    agree(f, (x, x == 0), rtol=0, atol=0)


@pytest.mark.only_on("cpu")
def test_a_negative_index_wraps_only_in_a_subscript():
    def f(x, read, write):
        return x.scatter_add(0, write, x[read])

    read, write = torch.tensor([-1, -4, 0]), torch.tensor([1, 1, 3])
    agree(f, (leaf(4), read, write))
    with pytest.raises(RuntimeError, match="-1"):
        torch.compile(f, backend="frit")(leaf(4), read, -write)


def test_mutation_and_aliasing():
    def f(x, y):
        x.add_(x.flip(0))
        x[:, 1] = 5
        z = y.exp()
        return y * 1, y.clone(), y[1:], z, z.t(), y.sin(), y.sin()

    agree(f, (torch.randn(5, 3), torch.randn(4, 6)), (torch.randn(2, 20), torch.randn(3, 7)))


def test_gradients_see_an_input_as_it_was_before_it_changed():
    def f(w, x, y):
        z = (x.t()[1:] * 2).sum(0) * w
        x.add_(1)
        return z + y.mul_(w)

    agree(f, (leaf(3), torch.randn(3, 4), torch.randn(3)))
    strided = leaf(3), torch.randn(3, 8)[:, 1::2], torch.randn(6)[::2]
    agree(f, strided, left={"frit has no lowering for it"})


def test_a_graph_can_be_retained():
    def f(x):
        return (x @ x).softmax(0)[0].square().sum()

    x, compiled = leaf(3, 3), torch.compile(f, backend="frit", dynamic=True)
    compiled(x).backward()
    loss = compiled(x)
    loss.backward(retain_graph=True)
    loss.backward()
    assert_close(x.grad, 3 * torch.autograd.grad(f(x), x)[0])


def test_assigning_to_slices():
    def f(x, y):
        z = x.sin()
        z[:, 1:] = y[:, :-1]
        z[:, 0] = y[:, 2]
        z[:, 1::2] = y[:, :1]
        return z

    agree(f, (leaf(3, 5), leaf(3, 5)))


def test_results_have_the_strides_of_eager():
    def f(x, y, image):
        return x + y, y + x, x.copysign(y), x.t().contiguous(), image.relu()

    image = torch.randn(2, 3, 4, 5).to(memory_format=torch.channels_last)
    agree(f, (torch.randn(6, 7).t(), torch.randn(7, 6), image))


def test_resizing_an_image_whose_channels_are_last():
    def f(x):
        larger = F.interpolate(x.permute(0, 3, 1, 2), scale_factor=2.0, mode="bilinear")
        return larger.permute(0, 2, 3, 1).contiguous().sin()

    agree(f, (leaf(2, 3, 4, 5),), (leaf(3, 6, 2, 9),))


def test_gradients_sum_over_broadcast_axes():
    agree(lambda a, b: a * b, (leaf(2, 3, 4), leaf(3, 4)), (leaf(5, 1, 4), leaf(3, 1)))


@pytest.mark.only_on("cpu")
def test_dropout_draws_the_masks_of_eager():
    report = agree(lambda x: F.dropout(F.dropout(x.t().exp(), 0.3) + 1, 0.5), (leaf(30, 20),))
    assert report.fallbacks == {("dropout_mask", "random numbers"): 2}


def test_autocast():
    linear = torch.nn.Linear(8, 5)

    def f(x, label):
        with torch.autocast(x.device.type, torch.bfloat16):
            logits = F.gelu(linear(x))
            return logits, F.cross_entropy(logits, label)

    agree(f, (leaf(4, 8), torch.arange(4)), rtol=2e-2, atol=2e-2)


def test_checkpointing_saves_only_the_inputs():
    def f(x, w):
        return checkpoint(
            lambda x: F.dropout((x @ w).tanh() @ w, 0.2).sin(), x, use_reentrant=False
        )

    x, w = leaf(9, 4), leaf(4, 4)
    agree(f, (x, w), left={*LEFT_TO_ATEN, "frit has no lowering for it"})
    saved = saved_by(torch.compile(f, backend="frit"), x, w)
    assert {t.data_ptr() for t in saved if t.is_floating_point() and t.numel()} == {
        x.data_ptr(),
        w.data_ptr(),
    }


def test_cond():
    def f(x, y):
        return torch.cond(x.sum() > 0, lambda a, b: a.sin() * b, lambda a, b: b.exp(), (x, y)) + 1

    signs = [(torch.full((3, 4), sign, requires_grad=True), leaf(3, 4)) for sign in (1.0, -1.0)]
    assert agree(f, *signs).fused.keys() >= {"sin", "exp", "cos"}


def test_while_loop():
    def f(x, limit):
        start = torch.zeros((), dtype=torch.int64), x
        return torch.while_loop(lambda i, x: i < limit, lambda i, x: (i + 1, x.tanh() * 2), start)

    calls = [(torch.randn(n, 3), torch.tensor(n)) for n in (2, 5)]
    assert agree(lambda x, limit: tuple(f(x, limit)), *calls).fused["tanh"] == 1


def test_a_convolutional_net_trains_as_in_eager():
    nn = torch.nn
    eager = nn.Sequential(
        nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2), nn.GroupNorm(2, 4)
    )
    twin = copy.deepcopy(eager)
    compiled = torch.compile(twin, backend="frit", dynamic=True)
    for batch, side in [(5, 12), (2, 16)]:
        x = torch.randn(batch, 3, side, side)
        for model in (eager, compiled):
            model(x).sin().mean().backward()
    assert_close(twin.state_dict(), eager.state_dict())
    assert_close([p.grad for p in twin.parameters()], [p.grad for p in eager.parameters()])


@pytest.mark.only_on("cpu")
@pytest.mark.parametrize(("window", "step"), [(1, 1), (1, 2), ((4, 2), (4, 2)), ((1, 3), (2, 3))])
def test_a_convolution_whose_windows_do_not_overlap_is_a_matmul(window, step):
    layer = torch.nn.Conv2d(3, 5, window, step)
    calls = [(leaf(*shape), layer.weight, layer.bias) for shape in ((2, 3, 37, 30), (4, 3, 9, 11))]
    agree(lambda *x: layer._conv_forward(*x), *calls, left=set(), rtol=1e-4, atol=1e-4)


def test_a_new_process_replaces_the_programs_that_an_earlier_one_dumped(tmp_path, monkeypatch):
    def dumped_after(function):
        torch.compile(function, backend="frit", options={"dump": tmp_path})(torch.randn(()))
        return {path.name for path in tmp_path.glob("program*")}

    assert dumped_after(lambda x: x + 1) == {"program0"}
    assert dumped_after(lambda x: x + 2) == {"program0", "program1"}
    monkeypatch.setattr("frit._torch.backend.dumped", collections.Counter())
    assert dumped_after(lambda x: x + 3) == {"program0"}
    (tmp_path / "program1").write_text("mine")
    with pytest.raises(Exception, match="program1 is in the way"):
        dumped_after(lambda x: x + 4)


def test_a_dump_has_the_lines_of_a_dropout_and_of_a_file_that_was_edited(tmp_path):
    path = tmp_path / "model.py"
    for op in "tanh", "sigmoid":
        path.write_text(f"def f(x):\n    x = x.{op}()\n    return torch.dropout(x, 0.2, True)\n")
        scope = {"torch": torch}
        exec(compile(path.read_text(), str(path), "exec"), scope)
        report = frit.explain(scope["f"], leaf(4, 6))
        report.dump(tmp_path / op)
        assert f"x = x.{op}()" in (tmp_path / op / "index.html").read_text()
        assert f"{path}:3: dropout" in (tmp_path / op / "program0/forward/lines.txt").read_text()
        assert re.search(rf"dropout_mask.*{re.escape(str(path))}:3", str(report))


def test_a_size_that_a_view_fixes_is_a_constant(tmp_path):
    def rotated(x):
        heads = x.view(x.shape[0], -1, 8)
        return torch.cat((-heads[..., 4:], heads[..., :4]), -1) * heads

    agree(rotated, (leaf(3, 40),), (leaf(5, 16),))
    torch._dynamo.reset()
    torch.compile(rotated, backend=Compiler({"dump": tmp_path}, Report()), dynamic=True)(
        leaf(3, 40)
    )
    assert all(", 8]" in plan.read_text() for plan in tmp_path.glob("*/plan.txt"))
    assert any(tmp_path.iterdir())


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16, torch.int8])
def test_results_in_two_orders_and_a_padded_transpose(dtype):
    def f(x):
        y = x.abs() + 1
        turned = y.transpose(1, 2).contiguous()
        return y, turned, turned > 30, F.pad(x.transpose(1, 2), (0, 0, 2, 1), value=7).contiguous()

    shapes = (2, 70, 300), (3, 129, 17), (2, 5, 40), (2, 33, 100), (2, 64, 4), (2, 16, 256)
    agree(f, *[((torch.randn(shape) * 30).to(dtype),) for shape in shapes], rtol=0, atol=0)


@pytest.mark.parametrize("size", [2, 3])
def test_transposed_convolutions_are_frits_unless_their_windows_overlap(size):
    def f(x, w):
        return F.conv_transpose2d(x, w, stride=2).relu()

    report = agree(f, (leaf(2, 4, 9, 7), leaf(4, 5, size, size)))
    assert ("convolution" in report.fused) == (size == 2)
