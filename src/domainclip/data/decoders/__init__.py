"""The decoders of the formats that Pillow does not read rightly, and the values that they return."""
