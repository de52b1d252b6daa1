"""`pullback.from_torch` on Hugging Face's models."""

import pytest
import torch
import transformers

from torch_gradients import assert_gradients_agree


@pytest.mark.parametrize("masked", [False, True])
def test_pretrained_distilgpt2(masked):
    model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").eval()
    ids = torch.randint(0, model.config.vocab_size, (2, 24))
    options = {"labels": ids, "use_cache": False}
    if masked:
        options["attention_mask"] = (torch.arange(24) < torch.tensor([[24], [17]])).long()
    assert_gradients_agree(model, lambda out: out["loss"], ids, **options)


def test_resnet_in_training():
    config = transformers.ResNetConfig(
        layer_type="basic", embedding_size=16, depths=[1, 1], hidden_sizes=[16, 32], num_labels=5
    )
    model = transformers.ResNetForImageClassification(config).train()
    images, labels = torch.randn(4, 3, 32, 32), torch.randint(0, 5, (4,))
    assert_gradients_agree(model, lambda out: out["loss"], images, labels=labels)


def test_bert_with_padding_and_tied_weights():
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 4}
    config = transformers.BertConfig(vocab_size=20, num_hidden_layers=1, **sizes)
    ids = torch.tensor([[5, 0, 7, 7, 0], [3, 1, 9, 0, 0]])
    model = transformers.BertForMaskedLM(config).eval()
    assert_gradients_agree(model, lambda out: out["loss"], ids, labels=ids.flip(1))
