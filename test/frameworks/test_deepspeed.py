"""DeepSpeed's ZeRO stages."""

import torch
from comparing import check_against_gloo, needs, new_data, new_model, save


@needs("deepspeed")
def test_deepspeed_learns_what_it_does_on_gloo(tmp_path):
    check_against_gloo(tmp_path, __file__)


def train(stage, losses):
    import deepspeed

    model = new_model()
    engine, _, batches, _ = deepspeed.initialize(
        model=model,
        optimizer=torch.optim.Adam(model.parameters(), 0.02),
        training_data=new_data(),
        config={"train_batch_size": 8, "zero_optimization": {"stage": stage}},
    )
    for _ in range(3):
        for inputs, targets in batches:
            loss = torch.nn.functional.mse_loss(engine(inputs), targets)
            engine.backward(loss)
            engine.step()
            losses.append(loss.item())
    with deepspeed.zero.GatheredParameters(list(model.parameters())):
        return [parameter.detach().clone() for parameter in model.parameters()]


if __name__ == "__main__":
    all_losses = []
    save(all_losses, [train(stage, all_losses) for stage in range(4)])
