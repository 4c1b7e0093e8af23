"""A group of stages that share rows as loops: `tasks` divide the rows, and `row_loops` go along each."""
