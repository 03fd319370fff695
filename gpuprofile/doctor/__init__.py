"""Says why the GPU is not used. Collecting facts and judging them are separate."""
