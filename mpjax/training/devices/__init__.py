"""Where a run goes: sharding over devices, joining a cluster, and the CPU's speed-ups."""
