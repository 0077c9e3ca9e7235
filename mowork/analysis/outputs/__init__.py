"""Reading outputs and tensors as people do: classes, detections, statistics."""
