"""A planned contraction as loops: `tasks` take `chunks` of the columns, pack `panels`, and run `tiles`."""
