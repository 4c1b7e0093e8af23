"""The operator library: the `.q` files in this folder, which a program gets with `use std`."""
