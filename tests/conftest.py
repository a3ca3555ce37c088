import gzip
import signal
from importlib import import_module
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import HealthCheck, settings
from sklearn.datasets import load_svmlight_file

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=30,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")

DATA = Path(__file__).parent / "data"


def pytest_addoption(parser):
    parser.addoption(
        "--require-peers",
        action="store_true",
        help="fail, rather than skip, a comparison with a library that is not installed",
    )


@pytest.hookimpl(tryfirst=True)  # Markers must be added before -m filters the items.
def pytest_collection_modifyitems(items):
    for item in items:
        if "import_peer" in getattr(item, "fixturenames", ()):
            item.add_marker("peer")


@pytest.fixture(scope="session")
def import_peer(request):
    """Return a function that imports a module of the `peers` extra, or skips the test."""
    return import_module if request.config.getoption("--require-peers") else pytest.importorskip


@pytest.fixture(scope="session")
def sm(import_peer):
    return import_peer("statsmodels.api")


@pytest.fixture(scope="session")
def pycrfsuite(import_peer):
    return import_peer("pycrfsuite")


@pytest.fixture
def heart():
    return load_svmlight_file(DATA / "heart_scale")


@pytest.fixture
def letter():
    table = pd.read_csv(DATA / "letter.csv", header=None)
    return table.iloc[:, 1:].to_numpy(float), table[0].to_numpy(str)


@pytest.fixture
def adult():
    table = pd.read_csv(DATA / "adult.csv")
    return table.drop(columns="income"), table["income"]


@pytest.fixture
def banking():
    table = pd.read_csv(DATA / "banking77.csv")
    return table["text"].tolist(), table["category"].tolist()


@pytest.fixture
def names():
    directory = Path(__file__).parents[1] / "examples" / "data" / "names"
    pairs = [
        (name, gender)
        for gender in ("female", "male")
        for name in (directory / f"{gender}.txt").read_text().split("\n")[:-1:8]
    ]
    return [name for name, _ in pairs], [gender for _, gender in pairs]


@pytest.fixture(scope="session")
def treebank():
    path = Path(__file__).parents[1] / "examples" / "data" / "treebank" / "train.tsv.gz"
    blocks = gzip.decompress(path.read_bytes()).decode().strip().split("\n\n")
    pairs = [
        zip(*(line.split("\t") for line in block.split("\n")), strict=True) for block in blocks
    ]
    return tuple(list(map(list, part)) for part in zip(*pairs, strict=True))


@pytest.fixture
def travel():
    table = pd.read_csv(DATA.parents[1] / "examples/data/travel_mode/modechoice.csv", sep=";")
    modes = table["mode"].map({1: "air", 2: "train", 3: "bus", 4: "car"}).to_numpy(str)
    return table, table["choice"], {"groups": table["individual"], "alternatives": modes}


@pytest.fixture
def ctrl_c():
    """Restore the default SIGINT handler, since a shell ignores SIGINT in background jobs."""
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, handler)
