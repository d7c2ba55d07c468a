"""`verify`: decides a VNN-LIB property of one model."""
