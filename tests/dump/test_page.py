"""A dump's page, in a real browser."""

import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from playwright.sync_api import expect, sync_playwright

import frit

ROOT = Path(__file__).resolve().parents[2]
PROGRAM = """frit 1
input x: f32[rows, n]
input w: f32[n, n]
probs = softmax(x @ w, 1)
output spread = softmax(probs, 0)
output dx = gradients(sum(probs * probs), x)
"""


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def visit(browser):
    """Opens a folder's page, which must neither fail nor ask for anything."""
    context, problems = browser.new_context(), []

    def opened(folder):
        page, address = context.new_page(), (folder / "index.html").as_uri()
        page.on("pageerror", problems.append)
        page.on("dialog", problems.append)
        page.on("request", lambda x: x.url == address or problems.append(x.url))
        page.goto(address)
        return page

    yield opened
    context.close()
    assert not problems


@pytest.fixture
def cli(build_folder, cuda_environment, tmp_path):
    def run(verb, *words, text=PROGRAM, name="model.frit"):
        (tmp_path / name).write_text(text)
        command = [build_folder / "frit", verb, name, "--out=out", *words]
        subprocess.run(command, check=True, cwd=tmp_path, env=cuda_environment)
        return tmp_path / "out"

    return run


def tab(page, name):
    page.get_by_role("tab", name=name, exact=True).click()
    return page.locator("main")


def step(within, name):
    return within.get_by_role("button", name=re.compile(rf"^{name}( .\d+)?$")).first


def test_a_click_leads_from_a_line_to_its_kernel_and_back(cli, visit):
    page = visit(cli("dump"))
    detail, line = page.locator("aside"), page.locator("tr.used", has_text="output spread")
    line.locator("code").last.click()
    expect(detail).to_contain_text("model.frit:5")
    detail.locator(".chip").first.click()
    expect(detail).to_contain_text("reduce max")
    expect(detail).to_contain_text(re.compile(r"\d+ vector registers, \d+ spills"))
    detail.get_by_label("Language").select_option("Assembly")
    expect(detail.locator("pre").last).to_contain_text(".globl\tsoftmax")
    tab(page, "Kernels")
    detail.get_by_role("button", name="model.frit:5").click()
    expect(page.locator("tr.chosen", has_text="output spread")).to_be_visible()


def test_a_gradient_points_at_its_forward_line(cli, visit):
    page = visit(cli("dump"))
    step(page.locator("tr.used", has_text="probs = softmax"), "matmul_backward").click()
    expect(page.locator("aside")).to_contain_text("model.frit:4 gradient of matmul probs")


def test_a_cut_edge_gives_its_reason_and_advice(cli, visit):
    page = visit(cli("dump"))
    tab(page, "Groups").get_by_text("you can change this").first.click()
    expect(page.locator("aside")).to_contain_text(re.compile("Why.*reduces.*What you could change"))
    expect(page.locator("path.chosen")).to_have_count(1)


def test_stages_checks_and_memory(cli, visit):
    page = visit(cli("dump", text=PROGRAM.replace("w: f32[n, n]", "w: f32[k, n]")))
    view = tab(page, "Stages")
    expect(view).to_contain_text(re.compile("converged.*the inner sizes n and k differ", re.S))
    view.get_by_role("button", name="decompose", exact=True).click()
    expect(page.locator("aside pre")).to_contain_text('from softmax at "model.frit:4:9" as "probs"')
    view = tab(page, "Memory")
    # Three or four tensors of 512 x 512, at the peak.
    expect(view.locator("h2")).to_contain_text(re.compile(r"At most (3.15|4.19) MB"))
    view.locator("rect").last.click()
    expect(page.locator("aside")).to_contain_text("Writes")


def test_cuda_shows_its_source_and_registers(cli, visit):
    text = "frit 1\ninput x: f32[4, 64]\noutput y = exp(x)"
    page = visit(cli("dump", "--device=cuda", "--arch=sm_90", text=text))
    step(page.locator("main"), "exp").click()
    detail = page.locator("aside")
    expect(detail).to_contain_text(re.compile(r"\d+ registers, 0 bytes spilled"))
    expect(detail.locator("pre").last).to_contain_text(re.compile(r"__global__ .* frit_exp_"))
    detail.get_by_label("Language").select_option("PTX")
    expect(detail.locator("pre").last).to_contain_text(".entry frit_exp_")


def test_times_have_the_slowest_first(cli, visit):
    page = visit(cli("bench", "--size=rows=300,7", "--size=n=200", "--seconds=0.01"))
    expect(page.locator("main h2")).to_contain_text("rows=300")
    units = {"ns": 1e-9, "µs": 1e-6, "ms": 1e-3, "s": 1}
    cells = [x.split() for x in page.locator("main td:nth-child(2)").all_inner_texts()]
    times = [float(number) * units[unit] for number, unit in cells]
    assert len(times) >= 4 and times == sorted(times, reverse=True)
    page.get_by_label("Sizes").select_option(index=1)
    expect(page.locator("main h2")).to_contain_text("rows=7")
    step(page.locator("main"), "matmul").click()
    expect(page.locator("aside")).to_contain_text("A matmul")


def test_the_users_text_stays_text(cli, visit):
    attack = "</script><img src=x onerror=alert(1)><!--<script>"
    text = f"""frit 1
        input x: f32[n]
        require n > 2, "{attack}\\xff"
        y = exp(x)  # {attack}
        from __proto__ at "{attack}:3" as "{attack}"
        output z = cumsum(y, 0)"""
    page = visit(cli("dump", text=text, name="<img src=x onerror=alert(1)>.frit"))
    for name in "Source", "Groups", "Kernels", "Stages":
        expect(tab(page, name)).to_contain_text(attack)
        assert page.locator("img").count() == 0


def test_a_file_that_a_listing_names_is_not_read(cli, tmp_path):
    (tmp_path / "private").write_text("a password")
    text = f'frit 1\ninput x: f32[n]\nfrom exp at "{tmp_path}/private:1"\noutput y = exp(x)'
    assert "a password" not in (cli("dump", text=text) / "index.html").read_text()


def test_light_and_dark_are_both_legible(cli, visit):
    page, shades = visit(cli("dump")), {}
    for scheme in "light", "dark":
        page.emulate_media(color_scheme=scheme)
        styles = page.evaluate(
            "(s => [s.backgroundColor, s.color])(getComputedStyle(document.body))"
        )
        paper, ink = (sum(map(int, re.findall(r"\d+", x))) / 3 for x in styles)
        shades[scheme] = paper - ink
    assert shades["light"] > 150 and shades["dark"] < -150


def test_like_layers_of_a_jitted_function_appear_once(visit, tmp_path):
    @frit.jit(shapes=["n 8", "8 8"])
    def model(x, w):
        for _ in range(6):
            hidden = frit.tanh(x @ w)
            x = frit.cumsum(hidden, 1)
        return x

    model(np.ones((1000, 8), np.float32), np.ones((8, 8), np.float32))
    model.dump(tmp_path)
    page = visit(tmp_path)
    expect(page.locator("tr.used", has_text="hidden = frit.tanh")).to_contain_text("matmul \xd76")
    view = tab(page, "Kernels")
    assert view.locator(".chip").count() <= 4
    view.get_by_role("searchbox").fill("hidden")
    expect(view.locator("tr", has_text="matmul")).to_contain_text("hidden")
    expect(tab(page, "Memory")).to_contain_text("n = 1000")
    assert len(list(tmp_path.glob("kernels/*/form.txt"))) <= 2


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.mixer = torch.nn.Linear(4, 4)

    def forward(self, x):
        x = self.mixer(x).softmax(-1)
        return torch.linalg.matrix_exp(x).tanh()


def test_explain_shows_modules_and_what_is_left(visit, tmp_path):
    frit.explain(Model(), torch.randn(3, 4, 4)).dump(tmp_path)
    page = visit(tmp_path)
    step(page.locator("tr.used", has_text="self.mixer(x)"), "linear").click()
    expect(page.locator("aside")).to_contain_text(re.compile(r"linear mixer.*mixer\.weight"))
    view = tab(page, "Left to the framework")
    expect(view).to_contain_text(re.compile("matrix_exp.*no lowering"))
    view.get_by_role("button", name="test_page.py").click()
    expect(page.locator("tr.chosen", has_text="matrix_exp(x)")).to_be_visible()


def test_a_sort_has_a_colour_of_its_own_in_the_legend(visit, tmp_path):
    f = frit.jit(lambda x: frit.sort(x).values)
    f(torch.randn(3, 4))
    f.dump(tmp_path)
    page = visit(tmp_path)
    expect(page.locator("aside .chip.sort")).to_be_visible()
    expect(page.locator("#view .chip.sort")).to_have_css("color", "rgb(176, 36, 111)")


def test_a_model_with_no_lines_of_its_own_says_so(visit, tmp_path):
    frit.explain(torch.nn.Sequential(torch.nn.Tanh()), torch.randn(3)).dump(tmp_path)
    expect(tab(visit(tmp_path), "Source")).to_contain_text("only of a framework's layers")


def test_the_backends_page_grows_with_each_graph(visit, tmp_path):
    def f(x):
        first = x.sin()
        torch._dynamo.graph_break()
        return first.erf()

    torch.compile(f, backend="frit", options={"dump": tmp_path})(torch.ones(5))
    expect(tab(visit(tmp_path), "Kernels").locator(".chip")).to_have_text(["sin", "erf"])


def test_a_cpp_program_gets_its_lines_from_debug_information(build_folder, visit, tmp_path):
    (tmp_path / "main.cpp").write_text("""#include <frit/frit.h>
        int main() {
          frit::Graph g;
          frit::Value x = g.input("x", frit::f32, {"n", 8});
          frit::Value twice = x * 2;
          g.output("y", frit::softmax(twice));
          frit::compile(g).dump("out");
        }""")
    links = [f"-L{build_folder}", f"-Wl,-rpath,{build_folder}", "-lfrit"]
    for command in (
        ["g++", "-std=c++20", "-g", f"-I{ROOT}/include", "main.cpp", *links],
        ["./a.out"],
    ):
        subprocess.run(command, check=True, cwd=tmp_path)
    lines = visit(tmp_path / "out").locator("tr.used")
    expect(lines).to_contain_text(["twice = x * 2", "frit::softmax(twice)"])
