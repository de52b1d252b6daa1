from importlib.util import find_spec

if find_spec("torch") is None:
    collect_ignore = ["test_backend.py", "test_from_torch.py", "test_operators.py"]
