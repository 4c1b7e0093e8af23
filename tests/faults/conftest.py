import pytest

from qcc.jit import native, toolchain


@pytest.fixture
def builds(empty_cache, monkeypatch):
    """The source of each library that is built, from an empty cache, the runtime apart."""
    native.images()
    sources, original = [], toolchain.Compiler.build_library

    def counted(self, source, flags=()):
        sources.append(source)
        return original(self, source, flags)

    monkeypatch.setattr(toolchain.Compiler, "build_library", counted)
    return sources
