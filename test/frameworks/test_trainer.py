"""The Trainer of transformers."""

import torch
from comparing import check_against_gloo, needs, save


@needs("transformers", "accelerate")
def test_trainer_learns_what_it_does_on_gloo(tmp_path):
    check_against_gloo(tmp_path, __file__)


def main():
    from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments

    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=32, num_hidden_layers=1, **sizes))
    texts = [{"input_ids": tokens, "labels": tokens} for tokens in torch.randint(8, (48, 12))]
    arguments = TrainingArguments(
        "output",
        use_cpu=True,
        ddp_backend="gloo",
        per_device_train_batch_size=4,
        num_train_epochs=1,
        learning_rate=0.01,
        logging_steps=1,
        report_to=[],
    )
    trainer = Trainer(model, arguments, train_dataset=texts, eval_dataset=texts[:10])
    trainer.train()
    losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
    save([*losses, trainer.evaluate()["eval_loss"]], model.state_dict())


if __name__ == "__main__":
    main()
