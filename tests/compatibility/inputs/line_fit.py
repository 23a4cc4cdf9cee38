"""A function study, as a user of the first release wrote it."""


def fit(workspace, lr: float = 0.03, width: int = 3, steps: int = 23, seed: int = 0):
    import torch

    from lengen_hpc.training.resuming import resumable_steps

    torch.manual_seed(seed)
    model = torch.nn.Linear(width, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=lr, momentum=0.9)
    noise = torch.Generator().manual_seed(seed)
    for step in resumable_steps(workspace, steps, model=model, optimizer=optimizer, noise=noise):
        points = torch.randn(7, width)
        wanted = points.sum(dim=1, keepdim=True) + torch.randn(7, 1, generator=noise)
        loss = (model(points) - wanted).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 10 == 0:
            workspace.log(step, {"loss": loss.item()})
    return {"loss": loss.item(), "bias": model.bias.item(), "weights": model.weight[0].tolist()}
