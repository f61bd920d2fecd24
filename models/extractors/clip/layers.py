"""What CLIP's two towers share."""

import numpy as np
from torch import Tensor, nn

from ...device import Hardware
from ..kernels import Linear
from ..tensors import Tensors

_QUICK_GELU = 1.702


class Block:
    """A residual attention block, on either side of the attention itself."""

    def __init__(self, tensors: Tensors, quick_gelu: bool, hardware: Hardware) -> None:
        self.first_norm, self.second_norm = (
            (tensors / name).layer_norm(hardware.device, hardware.dtype) for name in ("ln_1", "ln_2")
        )
        self.project = Linear(tensors["attn.in_proj_weight"], tensors["attn.in_proj_bias"], hardware)
        self.merge = (tensors / "attn.out_proj").linear(hardware)
        # QuickGELU(x) is swish(1.702 x) / 1.702, and both constants fold into the weights.
        scale, activation = (_QUICK_GELU, "swish") if quick_gelu else (1, "gelu")
        up, down = tensors / "mlp.c_fc", tensors / "mlp.c_proj"
        self.up = Linear(up["weight"] * scale, up["bias"] * scale, hardware, activation)
        self.down = Linear(down["weight"] / scale, down["bias"], hardware)

    def before(self, x: Tensor) -> Tensor:
        """Queries, keys and values, side by side."""
        return self.project(self.first_norm(x))

    def after(self, x: Tensor, attended: Tensor) -> Tensor:
        x = self.merge.add(attended, x)
        return self.down.add(self.up(self.second_norm(x)), x)


def blocks(tower: Tensors, count: int, quick_gelu: bool, hardware: Hardware) -> list[Block]:
    return [Block(tower / "transformer.resblocks" / number, quick_gelu, hardware) for number in range(count)]


def split(qkv: Tensor, heads: int) -> tuple[Tensor, Tensor, Tensor]:
    """(batch, length, 3 width) as three of (batch, heads, length, head width)."""
    queries, keys, values = qkv.unflatten(-1, (3, heads, -1)).permute(2, 0, 3, 1, 4)
    return queries, keys, values


def unit(vectors: Tensor) -> np.ndarray:
    return nn.functional.normalize(vectors.float(), dim=-1).cpu().numpy()
