"""The parts of scripts/qualify. `main` runs the steps, `host` runs programs on a host, and `report` prints."""
