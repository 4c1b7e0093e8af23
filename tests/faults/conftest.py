import pytest

from qcc.jit import native, toolchain


@pytest.fixture
def builds(request, monkeypatch):
    """The source of each library that is built, from an empty cache, the runtime apart."""
    native.runtime(), native.cpu_has("")
    request.getfixturevalue("empty_cache")
    sources, original = [], toolchain.Compiler.build_library

    def counted(self, source, flags=()):
        sources.append(source)
        return original(self, source, flags)

    monkeypatch.setattr(toolchain.Compiler, "build_library", counted)
    return sources
