"""Many small problems on one kernel, each solved and proven in one compiled loop."""
