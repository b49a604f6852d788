"""The stateless half of scoring: from timesteps to records. Every operation looks at a bounded window."""
