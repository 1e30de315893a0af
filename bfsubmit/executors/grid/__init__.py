"""The `grid` executor, with `grid.conf` and user proxies."""
