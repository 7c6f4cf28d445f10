import os
import uuid

import pytest
from hypothesis import HealthCheck
from hypothesis import settings as hypothesis_settings
from support import TINY, examples

from feedlabel.local import Stack
from feedlabel.model import Classifier, Recipe
from feedlabel.producer import ReadOptions, read
from feedlabel.topics import create_topics
from feedlabel.training import fit
from feedlabel.training.disk_cache import DiskCache

hypothesis_settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
hypothesis_settings.load_profile("seeded")

for name in [name for name in os.environ if name.startswith("FEEDLABEL_")]:
    del os.environ[name]


def pytest_make_parametrize_id(val, argname):
    """An archive's bytes hold the time, and every test process must find the same ids."""
    return argname if isinstance(val, bytes) else None


@pytest.fixture(autouse=True)
def own_summary_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(DiskCache, "__init__", lambda self: setattr(self, "folder", tmp_path / "cache"))


@pytest.fixture(scope="session")
def tiny_recipe():
    return Recipe().replace(base=TINY, learning_rate=1e-3, epochs=4)


@pytest.fixture(scope="session")
def bundle(tmp_path_factory, tiny_recipe):
    """A two-layer BERT that tells weather from sport from food."""
    folder = tmp_path_factory.mktemp("bundles") / "tiny"
    fit(examples(), folder, tiny_recipe)
    return folder


@pytest.fixture(scope="session")
def classifier(bundle):
    return Classifier.load(bundle)


@pytest.fixture(scope="session")
def stack():
    with Stack() as running:
        yield running


@pytest.fixture
def settings(stack, bundle):
    """Topics and keys of this test's own, on the shared servers."""
    own = {"prefix": f"t{uuid.uuid4().hex[:8]}", "tweet_model": str(bundle), "article_model": str(bundle)}
    chosen = stack.settings.model_copy(update=own)
    create_topics(chosen, partitions=3)
    return chosen


@pytest.fixture
def rows(tmp_path):
    def write_and_read(content, name="data.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return list(read([tmp_path / name], ReadOptions(**options)))

    return write_and_read
