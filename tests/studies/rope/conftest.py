import pytest

from project import VERSE


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """Parameters for a tiny model, an evaluator with another tokenizer, and a document."""
    pytest.importorskip("transformers")
    from tiny_llama import save_tiny_model

    folder = tmp_path_factory.mktemp("tiny")
    (folder / "verse.txt").write_text(VERSE)
    evaluator = save_tiny_model(folder / "judge", vocab_size=300, max_position_embeddings=512)
    return {
        **{"model": str(save_tiny_model(folder / "model")), "evaluator": str(evaluator)},
        **{"documents": str(folder / "verse.txt"), "short_context": 16, "short_stride": 64},
        **{"context": 256, "passkey_trials": 2},
    }
