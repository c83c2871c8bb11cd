from tests.support.clis import model_server, use_cli  # noqa: F401
