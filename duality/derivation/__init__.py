"""The symbolic derivation of the dual of an LP or QP: Lagrangian, elimination, typesetting."""
