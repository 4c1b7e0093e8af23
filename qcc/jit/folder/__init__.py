"""The folder that `qcc compile` writes, and that `qcc.load` opens without a C compiler."""
