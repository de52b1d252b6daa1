"""Every named convolution and pooling, strided and dilated, through the one window rule."""

import pytest

from derivatives import Family, check_derivatives

CONVOLUTIONS = """conv_1d_ncw_fcw conv_1d_nwc_wcf conv_2d_nchw_fchw conv_2d_nhwc_fhwc
conv_2d_nhwc_hwcf conv_2d_ngchw_fgchw conv_2d_ngchw_gfchw conv_2d_nhwgc_gfhwc conv_3d_ncdhw_fcdhw
conv_3d_ndhwc_dhwcf depthwise_conv_1d_ncw_cw depthwise_conv_1d_nwc_wc depthwise_conv_1d_nwc_wcm
depthwise_conv_2d_nchw_chw depthwise_conv_2d_nhwc_hwc depthwise_conv_2d_nhwc_hwcm
depthwise_conv_3d_ncdhw_cdhw depthwise_conv_3d_ndhwc_dhwc depthwise_conv_3d_ndhwc_dhwcm"""
POOLINGS = """pooling_ncw_max pooling_ncw_sum pooling_nwc_min pooling_nchw_max pooling_nchw_sum
pooling_nhwc_max pooling_nhwc_min pooling_nhwc_sum pooling_ndhwc_max pooling_ndhwc_sum"""

CHANNELS = {"n": "?", "c": 3, "f": 5, "g": 2, "m": 2}
WINDOW, STRIDE, DILATION = (
    dict(zip("dhw", s, strict=True)) for s in [(2, 3, 2), (1, 2, 3), (2, 1, 2)]
)
RESULT = {"d": 2, "h": 3, "w": 4}
INPUT = {a: (RESULT[a] - 1) * STRIDE[a] + (WINDOW[a] - 1) * DILATION[a] + 2 for a in "dhw"}


def tensor(layout, spatial):
    return f"tensor<{''.join(f'{(CHANNELS | spatial)[axis]}x' for axis in layout)}f64>"


@pytest.mark.parametrize("op", [*CONVOLUTIONS.split(), *POOLINGS.split()])
def test_named_op(op):
    image, kernel = op.split("_")[-2:]
    axes = [axis for axis in image if axis in "dhw"]
    if op.startswith("pooling"):
        kernel = axes
    result = image.replace("c", "f") if "f" in kernel else image + "m" * ("m" in kernel)
    x, w, y = tensor(image, INPUT), tensor(kernel, WINDOW), tensor(result, RESULT)
    strides, dilations = (
        f"dense<{[sizes[axis] for axis in axes]}> : tensor<{len(axes)}xi64>"
        for sizes in (STRIDE, DILATION)
    )
    text = f"""
    func.func @f(%x: {x}, %w: {w}, %init: {y}) -> {y} {{
      %y = linalg.{op} {{strides = {strides}, dilations = {dilations}}}
          ins(%x, %w : {x}, {w}) outs(%init : {y}) -> {y}
      return %y : {y}
    }}"""
    check_derivatives(Family(text, "f", pipeline="tuned", second=False, batched=False))
