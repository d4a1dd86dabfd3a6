"""Trained models: decision functions, the predictor, model files and LIBSVM export."""
