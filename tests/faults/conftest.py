import pytest

from qcc.jit import native, toolchain


@pytest.fixture
def builds(request, monkeypatch):
    """The source of each library that is built, from an empty cache, the runtime apart."""
    native.runtime(), native.cpu_has("")
    request.getfixturevalue("empty_cache")
    sources, original = [], toolchain.Workshop.start

    def counted(self, files):
        sources.append("".join(files))
        original(self, files)

    monkeypatch.setattr(toolchain.Workshop, "start", counted)
    return sources
