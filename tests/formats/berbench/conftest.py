from tests.support.bench import bench, empty  # noqa: F401
from tests.support.clis import model_server, use_cli  # noqa: F401
