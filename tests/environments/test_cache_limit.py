"""The cache stays under its limit, and says what it removed."""

import os
from pathlib import Path

from pytest_youbencha.environments import cache
from tests.environments.support import cached, run


def build(project, name):
    """Use an environment of one MiB. Returns the trial's results."""
    return run(project, "true", {"setup": f"head -c 1048576 /dev/zero > {name}"})


def names():
    return sorted(file.name for entry in cached() for file in entry.glob("files/*.bin"))


def test_the_least_recently_used_goes_first_and_never_one_in_use(project, monkeypatch):
    monkeypatch.setenv("YB_CACHE_LIMIT", "2.5MiB")
    for name in ("a.bin", "b.bin", "a.bin"):
        assert not build(project, name)["warnings"]
    [warning] = build(project, "c.bin")["warnings"]
    assert "removed to keep the cache under 2.5 MiB (YB_CACHE_LIMIT): the environment of" in warning
    assert names() == ["a.bin", "c.bin"]

    [used] = [entry for entry in cached() if (entry / "files/a.bin").exists()]
    hold = cache.CacheEntry(used).hold()
    download = Path(os.environ["YB_CACHE_DIR"], "downloads/wheel")
    download.write_bytes(b"1" * 4096)
    with cache.keeping_downloads():
        cache.shrink_to(1)
    assert (names(), download.exists()) == (["a.bin"], True)
    assert "downloaded packages" in cache.shrink_to(1)
    assert (names(), download.exists()) == (["a.bin"], False)
    os.close(hold)


def test_a_limit_that_is_no_size_is_an_error(project, monkeypatch):
    monkeypatch.setenv("YB_CACHE_LIMIT", "plenty")
    results = build(project, "a.bin")
    assert "YB_CACHE_LIMIT is 'plenty', which is not a size" in results["trial"]["message"]
    assert not results["steps"]
