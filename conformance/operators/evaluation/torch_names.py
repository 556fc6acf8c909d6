"""PyTorch's operations by the kind of error that they make. Any other errs in proportion to its result."""


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Data movement and selections.
EXACT = _names(
    """
    clone copy _to_copy convert_element_type lift_fresh lift_fresh_copy _unsafe_view unsafe_split
    unsafe_split_with_sizes broadcast_in_dim _local_scalar_dense cat stack index _unsafe_index index_select gather
    take embedding where masked_fill masked_select masked_scatter index_fill index_copy scatter select_scatter
    slice_scatter tril triu flip roll repeat repeat_interleave diag_embed im2col constant_pad_nd reflection_pad1d
    replication_pad1d select_backward slice_backward diagonal_backward fill zero neg abs maximum minimum clamp
    clamp_min clamp_max amax amin aminmax threshold threshold_backward hardtanh hardtanh_backward nan_to_num round
    trunc max_pool2d_with_indices_backward
    """
)
# Operations that tell on which side of an edge a value lies, and those that return the places of values.
SIDED = _names("lt le gt ge eq sgn sign floor ceil relu")
RANKING = _names("max min argmax argmin sort topk cummax cummin kthvalue median max_pool2d_with_indices")

# Sums of products, and other sums. `UNEVEN` are those whose number of terms cannot be read from a shape.
PRODUCTS = _names("mm bmm mv dot addmm baddbmm addmv convolution convolution_backward")
_SCATTERS = _names(
    """
    index_add scatter_add scatter_reduce index_put _index_put_impl embedding_dense_backward unfold_backward trace
    col2im
    """
)
SUMS = _SCATTERS | _names(
    "sum nansum mean cumsum prod cumprod var std var_mean std_mean norm linalg_vector_norm avg_pool2d"
)
UNEVEN = _SCATTERS | _names("convolution convolution_backward")

# Operations that are taken apart: always, and in a biased run, to reach the comparisons in them.
FUSED = _names(
    """
    _softmax _safe_softmax _softmax_backward_data _log_softmax _log_softmax_backward_data logsumexp
    native_layer_norm native_layer_norm_backward native_group_norm native_group_norm_backward _fused_rms_norm
    _fused_rms_norm_backward native_batch_norm_backward gelu gelu_backward silu silu_backward mish mish_backward glu
    glu_backward elu elu_backward softplus_backward log_sigmoid_forward log_sigmoid_backward lerp addcmul addcdiv
    nll_loss_forward mse_loss mse_loss_backward binary_cross_entropy_with_logits linalg_cross
    """
)
KINKED = _names(
    "threshold_backward leaky_relu_backward hardtanh_backward hardswish_backward hardsigmoid_backward"
)

# numpy's name for an operation, and its number of operands. Others have one operand and the same name.
ELEMENTWISE = {
    "add": ("add", 2),
    "sub": ("subtract", 2),
    "rsub": ("subtract", 2),
    "div": ("divide", 2),
    "pow": ("power", 2),
}


def is_blank(name: str) -> bool:
    return "empty" in name or "zeros" in name or "ones" in name


def ignores_values(name: str) -> bool:
    return name.endswith("_like") or name.startswith("new_")
