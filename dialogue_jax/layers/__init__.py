"""The layers that models share.

A layer computes in the dtype of its kernel, so mixed precision is a matter of casting the kernels.
Norms, softmax, recurrent states and the residual stream stay in float32.
"""
