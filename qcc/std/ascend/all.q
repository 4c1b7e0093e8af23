# What `qcc.npu` calls: parts of the library, and the layouts and packed formats that only Ascend's operators have.
# `use std` does not bring in this folder, and its names may change.

use "../blocks.q"
use "../cache.q"
use "matmul.q"
use "packed.q"
use "quantize.q"
use "scatter.q"
use "swiglu.q"
