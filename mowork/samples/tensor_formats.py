"""The model formats of `image_tensor`, apart from it so that `mowork --help` loads no NumPy."""

MODEL_FORMATS = ("caffe", "tensorflow", "tflite")
