"""The layers and operators that the generations share."""

from sgan_lightning.nn.accuracy import MismatchError, relative_error, require_accurate, require_close
from sgan_lightning.nn.activation import activate, bias_act
from sgan_lightning.nn.convolution import conv2d, conv_resample, conv_transpose2d, input_gradient
from sgan_lightning.nn.kernels import choose_kernels
from sgan_lightning.nn.layers import Conv, Dense, minibatch_stddev, normalize
from sgan_lightning.nn.modes import reference_operators, use_reference
from sgan_lightning.nn.modulation import modulated_conv2d
from sgan_lightning.nn.precision import full_precision, quickest_dtype, working_dtype
from sgan_lightning.nn.resampling import blur, downsample, fir, lowpass, upsample

__all__ = [
    "Conv",
    "Dense",
    "MismatchError",
    "activate",
    "bias_act",
    "blur",
    "choose_kernels",
    "conv2d",
    "conv_resample",
    "conv_transpose2d",
    "downsample",
    "fir",
    "full_precision",
    "input_gradient",
    "lowpass",
    "minibatch_stddev",
    "modulated_conv2d",
    "normalize",
    "quickest_dtype",
    "reference_operators",
    "relative_error",
    "require_accurate",
    "require_close",
    "upsample",
    "use_reference",
    "working_dtype",
]
