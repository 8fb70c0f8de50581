"""Long frames to arrays and back: ids, the time grid and column names."""
