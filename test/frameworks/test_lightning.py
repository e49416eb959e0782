"""Lightning's Trainer, which starts its own ranks."""

import sys

import pytest
import torch
from comparing import check_against_gloo, needs, new_data, new_model, save


@needs("lightning")
@pytest.mark.parametrize("strategy", ["ddp", "ddp_spawn"])
def test_lightning_learns_what_it_does_on_gloo(tmp_path, strategy):
    check_against_gloo(tmp_path, __file__, strategy, launcher=[])


# A spawned rank imports this file again, and needs the class.
if __name__ in ("__main__", "__mp_main__"):
    import lightning

    class Regression(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model, self.losses = new_model(), []

        def training_step(self, batch):
            loss = torch.nn.functional.mse_loss(self.model(batch[0]), batch[1])
            self.log("loss", loss, sync_dist=True)
            self.losses.append(self.all_gather(loss.detach()).mean().item())
            return loss

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.05)

        def on_train_end(self):
            save(self.losses, self.model.state_dict())


if __name__ == "__main__":
    trainer = lightning.Trainer(accelerator="cpu", devices=2, strategy=sys.argv[1], max_epochs=3)
    trainer.fit(Regression(), torch.utils.data.DataLoader(new_data(), 4))
