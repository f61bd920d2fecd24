"""Frozen layers for inference, with the fastest kernel that the device has.

On a CPU with oneDNN the weights are laid out once, and the activation and the residual sum happen inside the
matrix product, through the operators that PyTorch's own compiler emits. Elsewhere these are the stock ones.
"""

from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..device import Hardware

Activation = Literal["none", "relu", "gelu", "swish"]
_ACTIVATIONS = {"none": nn.Identity(), "relu": torch.relu_, "gelu": functional.gelu, "swish": nn.SiLU(inplace=True)}
_SHORT = 512
_onednn: Any = torch.ops.mkldnn


def _uses_onednn(hardware: Hardware) -> bool:
    if hardware.device.type != "cpu" or not torch.backends.mkldnn.is_available():
        return False
    x86 = torch.backends.cpu.get_cpu_capability().startswith("AVX")
    return x86 and (hardware.dtype == torch.float32 or _onednn._is_mkldnn_bf16_supported())


class Linear(nn.Module):
    """`activation(x @ weight.T + bias)`."""

    def __init__(
        self, weight: Tensor, bias: Tensor | None, hardware: Hardware, activation: Activation = "none"
    ) -> None:
        super().__init__()
        self.activation = activation
        # Short of AVX-512, the stock float32 product is a fifth faster than oneDNN's, fusing included.
        narrow = hardware.dtype == torch.float32 and torch.backends.cpu.get_cpu_capability() != "AVX512"
        self.fused = _uses_onednn(hardware) and not narrow
        weight = weight.detach().to(hardware.device, hardware.dtype).contiguous()
        self.weight = _onednn._reorder_linear_weight(weight, 512) if self.fused else weight
        self.bias = None if bias is None else bias.detach().to(hardware.device, hardware.dtype)

    def forward(self, x: Tensor) -> Tensor:
        if not self.fused:
            return _ACTIVATIONS[self.activation](functional.linear(x, self.weight, self.bias))
        algorithm = "none" if self.activation == "gelu" else ""
        return _onednn._linear_pointwise(x, self.weight, self.bias, self.activation, [], algorithm)

    def add(self, x: Tensor, residual: Tensor) -> Tensor:
        """The product plus the residual, with no activation."""
        if not self.fused:
            return functional.linear(x, self.weight, self.bias).add_(residual)
        return _onednn._linear_pointwise.binary(x, residual, self.weight, self.bias, "add")


class Conv(nn.Module):
    """`relu(norm(conv(x)) + residual)` on channels-last input. The residual may be overwritten."""

    def __init__(self, conv: Any, norm: Any | None, relu: bool, hardware: Hardware) -> None:
        super().__init__()
        weight = conv.weight.detach()
        bias = weight.new_zeros(len(weight)) if conv.bias is None else conv.bias.detach()
        if norm is not None:
            scale = norm.weight.detach() * (norm.running_var + getattr(norm, "eps", 1e-5)).rsqrt()
            weight = weight * scale[:, None, None, None]
            bias = (bias - norm.running_mean) * scale + norm.bias.detach()
        self.relu, self.stride, self.linear = relu, conv.stride, None
        # The early blocks' last convolutions keep their layout, and gain from fusing both the sum and the ReLU.
        outputs, inputs = len(weight), weight.shape[1] * conv.groups
        widens = inputs < outputs <= 1024 and tuple(conv.stride) == (1, 1)
        if weight.shape[2:] == (1, 1) and not any(conv.padding) and conv.groups == 1 and not widens:
            # As convolutions, oneDNN lays these weights out anew for some input sizes, at many times the cost
            # of the arithmetic. As matrix products they keep one layout.
            self.linear = Linear(weight.flatten(1), bias, hardware, "relu" if relu else "none")
            return
        self.fused = _uses_onednn(hardware)
        self.shape = (list(conv.padding), list(conv.stride), list(conv.dilation), conv.groups)
        self.bias = bias.to(hardware.device, hardware.dtype)
        self.weight = weight.to(hardware.device, hardware.dtype, memory_format=torch.channels_last)
        # In float32 the best layout follows the input's size, and changing from another costs ten times the arithmetic.
        if self.fused and hardware.dtype != torch.float32:
            typical_input = [1, inputs, 24, 32]
            self.weight = _onednn._reorder_convolution_weight(self.weight, *self.shape, typical_input)

    def forward(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        if self.linear is not None:
            pixels = x.permute(0, 2, 3, 1)[:, :: self.stride[0], :: self.stride[1]].contiguous()
            if residual is None:
                return self.linear(pixels).permute(0, 3, 1, 2)
            y = self.linear.add(pixels, residual.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
        elif self.fused:
            weights, last = (self.weight, self.bias, *self.shape), "relu" if self.relu else None
            if residual is None:
                return _onednn._convolution_pointwise(x, *weights, last or "none", [], "")
            return _onednn._convolution_pointwise_.binary(residual, x, *weights, "add", 1.0, last, [], "")
        else:
            padding, stride, dilation, groups = self.shape
            y = functional.conv2d(x, self.weight, self.bias, stride, padding, dilation, groups)
            y = y if residual is None else y.add_(residual)
        return y.relu_() if self.relu else y


def attend(queries: Tensor, keys: Tensor, values: Tensor, causal: bool = False) -> Tensor:
    """Inputs are (batch, heads, length, head width), and the result (batch, length, width)."""
    if queries.device.type == "cpu" and queries.dtype == torch.bfloat16 and queries.shape[2] <= _SHORT and not causal:
        # For short sequences, two plain products take half the time of the CPU's fused kernel.
        logits = (queries * queries.shape[-1] ** -0.5).contiguous() @ keys.contiguous().transpose(2, 3)
        mixed = logits.softmax(-1) @ values.contiguous()
    else:
        mixed = functional.scaled_dot_product_attention(queries, keys, values, is_causal=causal)
    return mixed.transpose(1, 2).flatten(2)


class Bottleneck(nn.Module):
    """A ResNet block: three convolutions, the last of which adds the shortcut. Its input may be overwritten."""

    def __init__(self, first: Conv, second: Conv, third: Conv, shortcut: Conv | None) -> None:
        super().__init__()
        self.first, self.second, self.third, self.shortcut = first, second, third, shortcut

    def forward(self, x: Tensor) -> Tensor:
        return self.third(self.second(self.first(x)), x if self.shortcut is None else self.shortcut(x))
