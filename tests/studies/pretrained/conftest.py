from functools import cache

import pytest


@pytest.fixture(scope="session")
def model_of(tmp_path_factory):
    """Returns the folder of a tiny model of the given type."""
    pytest.importorskip("peft")
    from tiny_language_model import save_language_model

    return cache(lambda kind: save_language_model(tmp_path_factory.mktemp(kind), kind))


@pytest.fixture(scope="session")
def model(model_of):
    return model_of("llama")


@pytest.fixture
def run(tmp_path, model):
    from tiny_language_model import Task

    return lambda name="task", model=model, **changes: Task(tmp_path / name, model, **changes)


@pytest.fixture
def samples_of(model):
    from lengen_hpc.studies.pretrained.samples import Samples
    from tiny_language_model import pinned

    return lambda model=model, **changes: Samples(pinned(model, **changes)[1])
