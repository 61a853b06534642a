"""Small models with random weights, whose batches come in any size. Nothing is downloaded."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import transformers
from torch import Tensor, nn

from bench.programs.workloads import loss_of_selected

Batch = dict[str, Any]


@dataclass(frozen=True)
class Scale:
    width: int = 256
    layers: int = 2
    heads: int = 4
    vocabulary: int | None = None  # None is each model's own.


@dataclass(frozen=True)
class Model:
    build: Callable[[Scale], nn.Module]
    batch: Callable[[Any, int, int], Batch]
    """Takes the model, the batch size and a length: tokens, or an image's side in patches."""
    timed_size: tuple[int, int]


def loss_of(output: Any) -> Tensor:
    loss: Tensor = output if isinstance(output, Tensor) else output.loss
    return loss


def encoder(scale: Scale) -> dict[str, Any]:
    return {
        "hidden_size": scale.width,
        "num_hidden_layers": scale.layers,
        "num_attention_heads": scale.heads,
    }


def gpt2(scale: Scale) -> Any:
    settings = encoder(scale) | {"vocab_size": scale.vocabulary or 50257, "use_cache": False}
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(**settings))
    # Without this the model logs a warning, which breaks the graph.
    model.loss_type = "ForCausalLM"
    return model


def bert(scale: Scale) -> Any:
    settings = {"vocab_size": scale.vocabulary or 8000, "intermediate_size": 4 * scale.width}
    return transformers.BertForMaskedLM(transformers.BertConfig(**encoder(scale) | settings))


def llama(scale: Scale) -> Any:
    settings = encoder(scale) | {
        "vocab_size": scale.vocabulary or 8000,
        "intermediate_size": scale.width * 43 // 16,
        "num_key_value_heads": 2,
        "use_cache": False,
    }
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(**settings))


def vit(scale: Scale) -> Any:
    settings = {"intermediate_size": 4 * scale.width, "image_size": 64, "patch_size": 8}
    # The model would otherwise set the problem type in its first call, and so compile twice.
    head = {"num_labels": 100, "problem_type": "single_label_classification"}
    config = transformers.ViTConfig(**encoder(scale) | settings | head)
    return transformers.ViTForImageClassification(config)


class Predictor(nn.Module):
    """Classifies the rows that a mask keeps, so their number depends on the data."""

    def __init__(self, scale: Scale) -> None:
        super().__init__()
        self.head = nn.Linear(8, 16)

    def forward(self, x: Tensor, mask: Tensor, label: Tensor) -> Tensor:
        rows = x[mask[..., None].expand_as(x)].reshape(-1, 8)
        return loss_of_selected(self.head(rows).view(-1, 16), label)


def text(scored_share: float) -> Callable[[Any, int, int], Batch]:
    def batch(model: Any, size: int, length: int) -> Batch:
        real = torch.arange(length) < torch.randint((length + 1) // 2, length + 1, (size, 1))
        real[0] = True
        scored = real & (torch.rand(size, length) < scored_share)
        scored[0, -1] = True
        ids = torch.randint(1, model.config.vocab_size, (size, length)) * real
        return {"input_ids": ids, "attention_mask": real.long(), "labels": ids.where(scored, -100)}

    return batch


def images(model: Any, size: int, side: int) -> Batch:
    return {
        "pixel_values": torch.randn(size, 3, 8 * side, 8 * side),
        "labels": torch.randint(100, (size,)),
        "interpolate_pos_encoding": True,
    }


def masked_rows(model: Any, size: int, length: int) -> Batch:
    mask = torch.rand(size, length) < 0.7
    mask[0, 0] = True
    x = torch.randn(size, length, 8, requires_grad=True)
    return {"x": x, "mask": mask, "label": torch.randint(16, (int(mask.sum()),))}


MODELS = {
    "gpt2": Model(gpt2, text(1.0), (8, 128)),
    "bert": Model(bert, text(0.15), (8, 128)),
    "llama": Model(llama, text(1.0), (8, 128)),
    "vit": Model(vit, images, (12, 10)),
    "predictor": Model(Predictor, masked_rows, (2048, 128)),
}
