"""The languages of the files that people write: macros, submit files and configuration."""
