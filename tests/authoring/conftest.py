from tests.support.bench import bench, empty  # noqa: F401
