"""From a parsed program to a call: the toolchain, the cache, loading, argument checks and `bind`."""
