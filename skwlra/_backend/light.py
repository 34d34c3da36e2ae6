"""The kernels that other layers call as they are, each paired with its twin."""

from skwlra._backend import twins
from skwlra._backend.kernels import best, hessian, offsets
from skwlra._utils.route import twinned

keep_best = twinned(twins.best.keep_best)(best.keep_best)
offset_sweep = twinned(twins.offsets.offset_sweep)(offsets.offset_sweep)
sum_discounts = twinned(twins.best.sum_discounts)(best.sum_discounts)
unpack_blocks = twinned(twins.hessian.unpack_blocks)(hessian.unpack_blocks)
