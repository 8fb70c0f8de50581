"""The file format. It knows plain data only, and none of the classes that are saved."""
