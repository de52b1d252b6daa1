"""The operators that are compiled without a rule of their own, by name."""

# PyTorch's own decompositions of these are right in their derivatives too.
DECOMPOSED = frozenset(
    [
        "_chunk_cat",
        "_unsafe_masked_index",
        "_unsafe_masked_index_put_accumulate",
        "affine_grid_generator",
        "alias_copy",
        "block_diag",
        "channel_shuffle",
        "col2im",
        "diag_embed",
        "diagonal_copy",
        "expand_copy",
        "hann_window",
        "im2col",
        "mvlgamma",
        "narrow_copy",
        "permute_copy",
        "pixel_shuffle",
        "pixel_unshuffle",
        "renorm",
        "rot90",
        "split_with_sizes_copy",
        "squeeze_copy",
        "t_copy",
        "transpose_copy",
        "tril_indices",
        "triu_indices",
        "unbind_copy",
        "unfold_copy",
        "unsqueeze_copy",
        "view_copy",
        "_log_softmax_backward_data",
        "_softmax_backward_data",
        "elu_backward",
        "gelu_backward",
        "leaky_relu_backward",
        "mse_loss_backward",
        "native_layer_norm_backward",
        "select_backward",
        "sigmoid_backward",
        "silu_backward",
        "slice_backward",
        "softplus_backward",
        "tanh_backward",
        "threshold_backward",
    ]
)

# These decompose in `decompositions.py`.
REWRITTEN = frozenset(
    ["native_batch_norm", "native_dropout", "split", "split_with_sizes", "unbind", "unsafe_split"]
)

# Random numbers that have no derivative. PyTorch draws them.
DRAWN = frozenset(
    [
        "bernoulli",
        "binomial",
        "cauchy",
        "exponential",
        "geometric",
        "log_normal",
        "multinomial",
        "normal",
        "poisson",
        "rand",
        "rand_like",
        "randint",
        "randint_like",
        "randn",
        "randn_like",
        "random",
        "randperm",
        "uniform",
    ]
)
