"""The operator: a gated scan, written for one sequence as plainly as PyTorch allows.

lodcheck run kernels.py:backend --define scan.py --profile quick --dtype float32 --check output --check gradient

Without a GPU that takes minutes. With one, leave out the options after scan.py.
"""

import torch

from lodcheck.conformance import PerSequence, Rows, operator


@operator(
    inputs={"x": Rows("D"), "gate": Rows("D"), "h0": PerSequence("D")},
    outputs={"hidden": Rows("D"), "last_hidden": PerSequence("D")},
    library="torch",
)
def gated_scan(
    x: torch.Tensor, gate: torch.Tensor, h0: torch.Tensor | None = None
) -> tuple[torch.Tensor, torch.Tensor]:
    h = x.new_zeros(x.shape[1]) if h0 is None else h0
    rows = []
    for x_t, keep in zip(x, torch.sigmoid(gate), strict=True):
        h = keep * h + (1 - keep) * x_t
        rows.append(h)
    return torch.stack(rows) if rows else x, h
