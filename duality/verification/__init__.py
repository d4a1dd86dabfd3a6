"""`verify`, `certify`, `kkt` and `dualize`."""
