"""The recipes of docs/pytorch.md for Hugging Face's libraries, on small random models."""

import copy

import peft
import pytest
import torch
import transformers
from torch.testing import assert_close

from frit._support.report import Report
from frit._torch.backend import Compiler
from tests.python.torch.test_backend import fresh_dynamo  # noqa: F401

CLASSES, LENGTH = 3000, 120


@pytest.mark.filterwarnings("ignore:.*pin_memory")
def test_a_trainer_with_lora_never_holds_the_logits(tmp_path):
    config = transformers.GPT2Config(vocab_size=CLASSES, n_embd=16, n_layer=1, n_head=2)
    base, report = transformers.GPT2LMHeadModel(config), Report()
    rows = torch.randint(CLASSES, (22, LENGTH))
    data = [{"input_ids": x, "labels": x.masked_fill(x % 4 == 0, -100)} for x in rows]

    def trained(compiles):
        torch.manual_seed(0)
        model = copy.deepcopy(base)
        model.loss_type, model.config.use_cache = "ForCausalLM", False
        lora = peft.LoraConfig(task_type="CAUSAL_LM", r=4, fan_in_fan_out=True, lora_dropout=0.1)
        model = peft.get_peft_model(model, lora)
        settings = transformers.TrainingArguments(
            tmp_path, per_device_train_batch_size=8, num_train_epochs=1, learning_rate=1.0,
            optim="sgd", save_strategy="no", disable_tqdm=True, use_cpu=True,
        )  # fmt: skip
        trainer = transformers.Trainer(model, settings, train_dataset=data)
        if compiles:
            trainer.compute_loss = torch.compile(
                trainer.compute_loss, backend=Compiler(None, report), dynamic=True, fullgraph=True
            )
        return trainer.train().training_loss, [p for p in model.parameters() if p.requires_grad]

    assert_close(trained(True), trained(False), rtol=1e-4, atol=1e-6)
    assert report.graphs == 2 and not report.failures and not report.notes, str(report)
    assert max(x.stats()[4] for x in report._programs) < 8 * LENGTH * CLASSES * 4 / 2


@pytest.mark.parametrize("cache", ["dynamic", "static"])
def test_generation_with_a_key_cache(cache):
    config = transformers.LlamaConfig(
        vocab_size=99, hidden_size=32, intermediate_size=48, num_hidden_layers=1,
        num_attention_heads=4, num_key_value_heads=2,
    )  # fmt: skip
    model, report = transformers.LlamaForCausalLM(config).eval(), Report()
    prompt = torch.randint(3, 99, (2, 5))

    def scores():
        options = {"output_logits": True, "return_dict_in_generate": True, "disable_compile": True}
        return model.generate(
            prompt, min_new_tokens=6, max_new_tokens=6, cache_implementation=cache, **options
        ).logits

    expected = scores()
    model.forward = torch.compile(model.forward, backend=Compiler(None, report), dynamic=True)
    assert_close(scores(), expected)
    assert not report.fallbacks and not report.failures, str(report)
