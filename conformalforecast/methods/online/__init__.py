"""Methods that keep adapting: a shared engine, then one file for each rule."""
