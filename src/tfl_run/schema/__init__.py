"""The .tflite format: bytes to a frozen `Model` (`reader`) and back (`writer`)."""
