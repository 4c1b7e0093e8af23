# What `qcc.npu` calls: the library, and the layouts and packed formats that only Ascend's operators have.
# `use std` does not bring in this folder, and its names may change.

use std
use "matmul.q"
use "packed.q"
use "quantize.q"
use "scatter.q"
use "swiglu.q"
