# What `qcc.npu` calls: parts of the library, and the layouts and packed formats that only Ascend's operators have.
# `use std` does not bring in this folder, and its names may change.

use "../blocks.q"
use "../cache.q"
use "attention.q"
use "groups.q"
use "matmul.q"
use "norm.q"
use "packed.q"
use "pages.q"
use "quantize.q"
use "rotary.q"
use "routing.q"
use "scatter.q"
use "swiglu.q"
