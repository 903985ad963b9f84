import pytest
from safetensors.numpy import save_file

from llmlab import Lab, LabError
from tests.tiny_model import weights, write_model


def test_inspect_refuses_rows_that_other_weights_wrote(tmp_path, monkeypatch):
    monkeypatch.setenv("LLMLAB_CACHE", str(tmp_path / "cache"))
    (folder := tmp_path / "model").mkdir()
    write_model(folder)
    run = Lab(folder).sweep("Hi", "temperature", [1], samples=2, max_tokens=12)
    assert Lab(folder).open_run(run.info.id).inspect().frame.entropy.notna().all()
    save_file(weights(seed=1), folder / "model.safetensors")
    with pytest.raises(LabError, match="has changed since"):
        Lab(folder).open_run(run.info.id).inspect()
