"""mowork beside its peers. `make bench` runs this and writes the tables in docs/performance.md."""
