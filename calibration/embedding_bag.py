"""PyTorch's `embedding_bag` as max pooling: a real kernel whose one fault needs a value in a certain place."""

import torch

from lodcheck.backends.torch_backend import wrap


def pool(x: torch.Tensor, offsets: torch.Tensor, pool_type: str) -> torch.Tensor:
    table = x.reshape(len(x), x.shape[1:].numel())
    pooled = torch.nn.functional.embedding_bag(
        torch.arange(len(x)), table, offsets, mode="max", include_last_offset=True
    )
    return pooled.reshape(len(pooled), *x.shape[1:])


backend = wrap(sequence_pool=pool, slack_rows=False, supports={"sequence_pool": {"pool_type": ["max"]}})
