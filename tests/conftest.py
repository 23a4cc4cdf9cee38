import compileall
import os
import signal
from py_compile import PycInvalidationMode

import pytest
import yaml
from hypothesis import settings

from lengen_hpc import api
from lengen_hpc.errors import InputError
from lengen_hpc.spec.spec import load_spec
from project import REPOSITORY, Project
from slurm_standin.cluster import Cluster

# With several test workers, torch's threads would mostly wait for each other.
os.environ["OMP_NUM_THREADS"] = "1"
# No test may reach the Hub. This must be set before huggingface_hub is imported.
os.environ["HF_HUB_OFFLINE"] = "1"

# Under `nohup`, the commands would inherit an ignored SIGHUP. A handler is not inherited.
if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:
    signal.signal(signal.SIGHUP, lambda *_: None)

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=100
)
settings.load_profile("seeded")


def pytest_sessionstart(session):
    """Compile by content and not by time, so that the bytecode fits every snapshot too."""
    if not hasattr(session.config, "workerinput"):
        mode = PycInvalidationMode.CHECKED_HASH
        compileall.compile_dir(
            REPOSITORY / "lengen_hpc", force=True, quiet=1, invalidation_mode=mode
        )


@pytest.fixture
def tmp_path(tmp_path):
    """One level deeper, or each task's `../..` would get a link to every other test's folder."""
    (tmp_path / "home").mkdir()
    return tmp_path / "home"


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path / "project")
    yield project
    project.close()


@pytest.fixture
def cluster(tmp_path, project):
    """Puts the SLURM stand-in on the project's PATH."""
    cluster = Cluster(tmp_path / "cluster")
    project.use(cluster)
    yield cluster
    cluster.shut_down()


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Loads a spec, given as text or bytes, from the file `spec.yaml`."""
    monkeypatch.chdir(tmp_path)

    def load(content, *overrides, name=None):
        path = tmp_path / "spec.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_spec(path.relative_to(tmp_path), overrides, name)

    return load


@pytest.fixture
def refusal(load):
    """The lines of the error that a spec must give."""

    def refusal(content, *overrides, name=None):
        with pytest.raises(InputError) as error:
            load(content, *overrides, name=name)
        return str(error.value).splitlines()

    return refusal


@pytest.fixture
def refusal_at_submit(tmp_path):
    """The error with which `submit` must refuse a spec, before it has written anything."""

    def refusal_at_submit(spec):
        (path := tmp_path / "spec.yaml").write_text(yaml.safe_dump(spec))
        with pytest.raises(InputError) as error:
            api.submit(path, root=tmp_path / "root", local=True)
        assert not (tmp_path / "root").exists()
        return str(error.value)

    return refusal_at_submit
