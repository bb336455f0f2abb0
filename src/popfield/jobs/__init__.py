"""Independent jobs, on local processes or on a cluster."""
