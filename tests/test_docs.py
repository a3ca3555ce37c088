"""The examples and the code in the manual run unmodified."""

import doctest
import re
import runpy
import shutil
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import maxent

ROOT = Path(__file__).parents[1]
PAGES = {path.name: path.read_text() for path in sorted(ROOT.glob("docs/*.md"))}
PEER_IMPORT = re.compile(r"^>>> (?:import|from) (statsmodels|pycrfsuite)\b", re.MULTILINE)


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def test_quickstart_example(capsys):
    runpy.run_path(ROOT / "examples" / "quickstart.py")
    output = capsys.readouterr().out
    assert float(re.search(r"accuracy: ([\d.]+)%", output)[1]) > 78
    empirical, model = map(float, re.findall(r"vowel_end +([\d.]+) +([\d.]+)", output)[0])
    assert model == pytest.approx(empirical, abs=1e-3)


def test_tagging_example(capsys):
    runpy.run_path(ROOT / "examples" / "tagging.py")
    token_accuracy, sequence_accuracy = map(
        float, re.findall(r"(?:word|sentences): ([\d.]+)%", capsys.readouterr().out)
    )
    assert 85 < token_accuracy < sequence_accuracy - 2


def test_family_example(capsys):
    runpy.run_path(ROOT / "examples" / "family.py")
    matches = re.findall(r"^(\S.*?) +([\d.]+)%", capsys.readouterr().out, re.MULTILINE)
    bayes, per_token, hmm, chain, tree = (float(accuracy) for _, accuracy in matches)
    assert 75 < bayes < per_token < min(chain, tree)
    assert 75 < hmm < chain


def test_denoising_example(capsys, monkeypatch, tmp_path):
    monkeypatch.setenv("MPLBACKEND", "agg")
    monkeypatch.setattr("sys.argv", ["denoising", str(tmp_path)])
    runpy.run_path(ROOT / "examples" / "denoising.py")
    baseline_error, graph_error = map(float, re.findall(r"([\d.]+)%", capsys.readouterr().out))
    assert graph_error < baseline_error / 5
    assert (tmp_path / "denoising.png").exists()


def test_logistic_regression_example(capsys, monkeypatch, tmp_path):
    monkeypatch.setenv("MPLBACKEND", "agg")
    monkeypatch.setattr("sys.argv", ["lesson", str(tmp_path)])
    runpy.run_path(ROOT / "examples" / "logistic_regression.py")
    output = capsys.readouterr().out
    assert all(part in output for part in ("0.97095 bits", "0.52201 bits", "no finite optimum"))
    (sgd_objective, n_epochs), (optimal_objective, n_steps) = re.findall(
        r"J = ([\d.]+) after (\d+)", output
    )
    assert 1 < float(sgd_objective) / float(optimal_objective) < 1.02
    assert int(n_steps) < 10 < int(n_epochs) == 200
    assert float(re.search(r"in a probability: (.*)", output)[1]) < 1e-6
    assert len(list(tmp_path.glob("*.png"))) == 6


def test_maximum_entropy_example(capsys):
    runpy.run_path(ROOT / "examples" / "maximum_entropy.py")
    lines = capsys.readouterr().out.splitlines()[-4:]
    difference, observed, entropy, loss = (float(line.split()[-1]) for line in lines)
    assert difference < 1e-5
    assert observed < entropy == loss


def test_readme_code_prints_the_documented_output(capsys):
    code = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    exec(code, {})
    assert capsys.readouterr().out.splitlines() == re.findall(r"print\(.*\)  # (.*)", code)


@pytest.mark.parametrize(
    ("example", "expected"),
    [
        ("credit_report", ["separated by", "Average marginal effects", "With Firth's correction"]),
        ("travel_mode", ["worth $17,"]),
        ("grammar", ["*Coda       3.91"]),
        ("loaded_die", ["entropy 1.6136", "on the boundary", "No distribution"]),
        ("species", ["AUC: 0.83"]),
    ],
)
def test_short_examples(example, expected, capsys):
    runpy.run_path(ROOT / "examples" / f"{example}.py")
    output = capsys.readouterr().out
    assert [part for part in expected if part not in output] == []


def test_pictures_example_writes_the_manual_images(monkeypatch, tmp_path):
    monkeypatch.setenv("MPLBACKEND", "agg")
    monkeypatch.setattr("sys.argv", ["pictures", str(tmp_path)])
    runpy.run_path(ROOT / "examples" / "pictures.py")
    assert {path.name for path in tmp_path.iterdir()} == {
        path.name for path in (ROOT / "docs/images").iterdir()
    } - {"denoising.png"}


def run_page(name, text):
    shutil.copytree(ROOT / "examples" / "data", "examples/data")
    test = doctest.DocTestParser().get_doctest(text.replace("```", ""), {}, name, name, 0)
    result = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE).run(test)
    assert result.attempted
    assert not result.failed


@pytest.mark.parametrize("page", [name for name, text in PAGES.items() if ">>>" in text])
def test_manual_doctests(page, monkeypatch, tmp_path):
    """Sections that import a peer library run in the next test; blanking keeps line numbers."""
    monkeypatch.chdir(tmp_path)
    sections = re.split(r"^(?=## )", PAGES[page], flags=re.MULTILINE)
    retained_sections = (
        "\n" * text.count("\n") if PEER_IMPORT.search(text) else text for text in sections
    )
    run_page(page, "".join(retained_sections))


@pytest.mark.parametrize("page", [name for name, text in PAGES.items() if PEER_IMPORT.search(text)])
def test_manual_doctests_with_peers(page, monkeypatch, tmp_path, import_peer):
    for module_name in PEER_IMPORT.findall(PAGES[page]):
        import_peer(module_name)
    monkeypatch.chdir(tmp_path)
    run_page(page, PAGES[page])


def test_every_example_and_code_block_is_run():
    test_source = Path(__file__).read_text()
    assert [path.name for path in ROOT.glob("examples/*.py") if path.stem not in test_source] == []
    non_doctest_blocks = {
        (path.name, language)
        for path in ROOT.glob("docs/*.md")
        for language, _ in re.findall(r"^```(\w*)\n(.*?)^```", path.read_text(), re.DOTALL | re.M)
        if language != "pycon"
    }
    # test_custom_structure.py runs the first block. The second is the benchmark command.
    assert non_doctest_blocks == {("own-structure.md", "python"), ("performance.md", "sh")}


def test_reference_lists_every_public_name():
    documented_names = re.findall(
        r"^::: maxent\.(\w+)$", (ROOT / "docs/reference.md").read_text(), re.M
    )
    assert set(maxent.__all__) - set(documented_names) == set()
