"""A training loop on accelerate."""

import torch
from comparing import check_against_gloo, needs, new_data, new_model, save


@needs("accelerate")
def test_accelerate_learns_what_it_does_on_gloo(tmp_path):
    check_against_gloo(tmp_path, __file__)


def main():
    from accelerate import Accelerator

    accelerator, model = Accelerator(cpu=True), new_model()
    wrapped, optimizer, batches = accelerator.prepare(
        model,
        torch.optim.SGD(model.parameters(), 0.05),
        torch.utils.data.DataLoader(new_data(), 4, shuffle=True),
    )
    losses = []
    for _ in range(3):
        for inputs, targets in batches:
            loss = torch.nn.functional.mse_loss(wrapped(inputs), targets)
            accelerator.backward(loss)
            optimizer.step()
            optimizer.zero_grad()
            losses.append(accelerator.gather(loss.detach()).mean().item())
    accelerator.wait_for_everyone()
    save(losses, model.state_dict())
    accelerator.end_training()


if __name__ == "__main__":
    main()
