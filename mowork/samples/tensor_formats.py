"""The choices of `image_tensor`, apart from it so that `mowork --help` loads no NumPy."""

MODEL_FORMATS = ("caffe", "tensorflow", "tflite")
LAYOUTS = ("NHWC", "NCHW")
OUTPUT_TYPES = {
    "float": "float32",
    "int": "int32",
    "qasymm8": "uint8",
    "qasymmu8": "uint8",
    "qasymms8": "int8",
}
OUTPUT_TYPES |= {name: name for name in OUTPUT_TYPES.values()}
