# Importing these takes seconds even when none of their tests is run, since they load PyTorch or Keras.
HEAVY = {"test_keras_models.py", "test_onnx_models.py", "test_torch_models.py", "torch_zoo.py"} | {
    "test_vision_models.py"
}


def pytest_ignore_collect(collection_path, config):
    return True if collection_path.name in HEAVY and config.option.markexpr == "not slow" else None
