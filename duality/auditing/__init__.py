"""Certify models that are already trained: estimators and LIBSVM model files."""
