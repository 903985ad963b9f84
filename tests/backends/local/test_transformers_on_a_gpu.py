import pytest

from llmlab import Lab

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")


def rows(model):
    run = Lab(model).sweep(["Hi", "A longer prompt"], "temperature", [0, 0.5, 1], samples=4, max_tokens=16)
    assert run.frame.error.isna().all()
    return run.frame


@pytest.fixture
def model(tiny_folder):
    return transformers.AutoModelForCausalLM.from_pretrained(tiny_folder, dtype=torch.float32).to("cuda")


def test_a_model_on_a_gpu_stays_there_and_writes_the_embedded_engines_rows(model, tiny_folder):
    assert list(rows(model).token_ids) == list(rows(f"local/{tiny_folder}").token_ids)
    assert model.device.type == "cuda"


def test_another_dtype_is_not_answered_from_the_store(model):
    rows(model)
    assert not rows(model.to(torch.bfloat16)).cached.any()
